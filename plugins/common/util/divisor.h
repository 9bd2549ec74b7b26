// A division that costs a GPU three instructions, not twenty that wait for each other.
#pragma once

#include <bit>
#include <cstdint>

#include "common/util/portable.h"

namespace tw {

// From 1 to 2^30, for dividends that are not negative.
class Divisor {
 public:
  Divisor(int32_t value = 1)
      : value_(value),
        shift_(static_cast<int>(std::bit_width(static_cast<uint32_t>(value - 1)))),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1)) {}

  TW_HOST_DEVICE operator int32_t() const { return value_; }

  [[nodiscard]] TW_HOST_DEVICE int quotient(int dividend) const {
    const auto bits = static_cast<uint32_t>(dividend);
    return static_cast<int>((static_cast<uint32_t>(uint64_t{bits} * multiplier_ >> 32) + bits) >> shift_);
  }
  [[nodiscard]] TW_HOST_DEVICE int remainder(int dividend) const { return dividend - quotient(dividend) * value_; }

 private:
  int32_t value_;
  int shift_;
  uint32_t multiplier_;
};

}  // namespace tw
