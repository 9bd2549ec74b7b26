// The benchmark's own arithmetic. It shares none with the library, whose results it checks.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace tw::cli {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

enum class Element : uint8_t { kF16, kBf16, kInt8, kE4m3 };

constexpr int size_of(Element type) { return type >= Element::kInt8 ? 1 : 2; }
constexpr int mantissa_bits(Element type) { return std::array{10, 7, 0, 3}.at(static_cast<size_t>(type)); }
constexpr int exponent_bias(Element type) { return std::array{15, 127, 0, 7}.at(static_cast<size_t>(type)); }
constexpr int sign_bit(Element type) { return 1 << (8 * size_of(type) - 1); }

// To the nearest, for a value within the type's range. INT8 saturates.
inline uint16_t encode(double value, Element type) {
  if (type == Element::kInt8) return static_cast<uint8_t>(std::clamp(std::lround(value), -127L, 127L));
  const int exponent = std::max(std::ilogb(value), 1 - exponent_bias(type));
  const long units = std::lround(std::ldexp(std::abs(value), mantissa_bits(type) - exponent));
  return (value < 0 ? sign_bit(type) : 0) | (((exponent + exponent_bias(type) - 1) << mantissa_bits(type)) + units);
}

// The highest exponent gives NaN.
inline double decode(uint16_t bits, Element type) {
  if (type == Element::kInt8) return static_cast<int8_t>(bits);
  const int magnitude = bits & (sign_bit(type) - 1);
  const int field = std::max(magnitude >> mantissa_bits(type), 1);
  if (field > 2 * exponent_bias(type)) return NAN;
  const int units = magnitude - ((field - 1) << mantissa_bits(type));
  return std::ldexp(bits == magnitude ? units : -units, field - exponent_bias(type) - mantissa_bits(type));
}

// Philox4x32-10, with the counter (block, offset).
inline std::array<uint32_t, 4> random_block(uint64_t seed, uint64_t offset, uint64_t block) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  std::array<uint32_t, 4> words{low(block), low(block >> 32), low(offset), low(offset >> 32)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {low(second >> 32) ^ words[1] ^ (low(seed) + round * 0x9E3779B9), low(second),
             low(first >> 32) ^ words[3] ^ (low(seed >> 32) + round * 0xBB67AE85), low(first)};
  }
  return words;
}

// The 16 random bits that decide on an element's dropout, as the header defines them.
inline uint32_t dropout_lane(uint64_t seed, uint64_t offset, uint64_t index) {
  return random_block(seed, offset, index / 8)[index % 8 / 2] >> (index % 2 * 16) & 0xFFFF;
}

}  // namespace tw::cli
