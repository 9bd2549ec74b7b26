// Random operands on the device, and the host's knowledge of their values.
#pragma once

#include <vector>

#include "bench/options.h"
#include "bench/station.h"

namespace tw::cli {

// Normally distributed 16-bit values. A pool of prime length repeats, so that a gigabyte is drawn in no time.
class RandomArray {
 public:
  RandomArray(const Station& station, int64_t size, ValueType type, double deviation);

  [[nodiscard]] const void* data() const { return memory_.get(); }
  [[nodiscard]] double at(int64_t index) const { return from_16_bits(pool_[index % pool_.size()], type_); }

 private:
  ValueType type_;
  std::vector<uint16_t> pool_;
  tilewright::Memory memory_;
};

// A random GPTQ checkpoint in host memory.
class RandomCheckpoint {
 public:
  RandomCheckpoint(const Op& op, int64_t n, int64_t k);

  [[nodiscard]] tilewright::Weight import(const Station& station) const;
  [[nodiscard]] double at(int64_t row, int64_t column) const;

 private:
  Op op_;
  int64_t n_;
  int64_t k_;
  std::vector<uint32_t> codes_;
  std::vector<uint16_t> scales_;
  std::vector<uint32_t> zeros_;
};

tw_dtype dtype_of(ValueType type);

}  // namespace tw::cli
