// What the writers of the formats share.
#pragma once

#include <cmath>
#include <cstring>

#include "support/numbers.h"

namespace test {

inline constexpr double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

inline int draw(int64_t low, int64_t high) { return static_cast<int>(random_between(low, high)); }
inline double to_f32(double value) { return static_cast<float>(value); }

// Returns what was stored.
inline double store(uint8_t* to, double value, Type type) {
  const uint32_t bits = encode(value, type);
  std::memcpy(to, &bits, type == Type::kF32 ? 4 : 2);
  return rounded(value, type);
}

inline double store_power_of_2(uint8_t& to, double size) {
  to = static_cast<uint8_t>(std::ilogb(size) + 127 + draw(0, 1));
  return std::ldexp(1.0, to - 127);
}

}  // namespace test
