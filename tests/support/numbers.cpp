#include "support/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string>

namespace test {
namespace {

struct Format {
  int exponent_bits;
  int mantissa_bits;

  explicit Format(Type type)
      : exponent_bits(type == Type::kF16 ? 5 : 8), mantissa_bits((type == Type::kF32 ? 31 : 15) - exponent_bits) {}
  [[nodiscard]] int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  [[nodiscard]] uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  [[nodiscard]] uint32_t infinity() const { return sign() - (1U << mantissa_bits); }
};

uint64_t draw_seed() {
  const char* given = std::getenv("TW_TEST_SEED");
  const uint64_t seed = given != nullptr ? std::stoull(given) : std::random_device{}();
  std::cout << "TW_TEST_SEED=" << seed << '\n';
  return seed;
}

}  // namespace

tw_dtype dtype_of(Type type) {
  if (type == Type::kF32) return tilewright::kFloat32;
  return type == Type::kF16 ? tilewright::kFloat16 : tilewright::kBfloat16;
}

uint32_t encode(double value, Type type) {
  const Format format(type);
  if (std::isnan(value)) return format.sign() - 1;
  const uint32_t sign = std::signbit(value) ? format.sign() : 0;
  if (value == 0) return sign;
  if (std::isinf(value)) return sign | format.infinity();
  const int exponent = std::max(std::ilogb(value), format.least_exponent());
  const auto units =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
  const uint64_t bits = (static_cast<uint64_t>(exponent - format.least_exponent()) << format.mantissa_bits) + units;
  return sign | static_cast<uint32_t>(std::min<uint64_t>(bits, format.infinity()));
}

double decode(uint32_t bits, Type type) {
  const Format format(type);
  const uint32_t magnitude = bits & (format.sign() - 1);
  if (magnitude > format.infinity()) return NAN;
  const uint32_t binades = std::max(magnitude >> format.mantissa_bits, 1U) - 1;
  const double value = magnitude == format.infinity()
                           ? HUGE_VAL
                           : std::ldexp(magnitude - (binades << format.mantissa_bits),
                                        static_cast<int>(binades) + format.least_exponent() - format.mantissa_bits);
  return (bits & format.sign()) != 0 ? -value : value;
}

double decode_float8(uint8_t bits, tw_dtype dtype) {
  const bool e4m3 = dtype.code == TW_TYPE_FLOAT8_E4M3;
  const int steps = e4m3 ? 8 : 4;
  const int least = e4m3 ? -9 : -16;
  const int code = bits & 0x7F;
  const double magnitude =
      code < steps ? std::ldexp(code, least) : std::ldexp(steps + code % steps, least + code / steps - 1);
  return bits == code ? magnitude : -magnitude;
}

uint8_t encode_float8(double value, tw_dtype dtype) {
  if (std::isnan(value)) return 0x7F;
  const bool e4m3 = dtype.code == TW_TYPE_FLOAT8_E4M3;
  int code = 0;
  for (int step = 64; step > 0; step /= 2) {
    const int next = code + step;
    const double boundary = (decode_float8(next - 1, dtype) + decode_float8(next, dtype)) / 2;
    const bool reaches = std::abs(value) > boundary || (std::abs(value) == boundary && next % 2 == 0);
    if (next <= (e4m3 ? 0x7E : 0x7B) && reaches) code = next;
  }
  return static_cast<uint8_t>(code + (std::signbit(value) ? 0x80 : 0));
}

Dense Dense::slice(int64_t first_row, int64_t row_count, int64_t first_column, int64_t column_count) const {
  Dense part(row_count, column_count);
  for (int64_t row = 0; row < row_count; ++row) {
    std::copy_n(&values[(first_row + row) * columns + first_column], column_count, &part(row, 0));
  }
  return part;
}

Dense Dense::above(const Dense& lower) const {
  Dense both = *this;
  both.rows += lower.rows;
  both.columns = lower.columns;
  both.values.insert(both.values.end(), lower.values.begin(), lower.values.end());
  return both;
}

std::mt19937_64& random() {
  static std::mt19937_64 generator(draw_seed());
  return generator;
}

int64_t random_between(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random());
}
double random_real(double low, double high) { return std::uniform_real_distribution<double>(low, high)(random()); }

Dense random_dense(int64_t rows, int64_t columns, Type type, double deviation) {
  Dense dense(rows, columns);
  std::normal_distribution<double> normal(0, deviation);
  for (double& value : dense.values) value = rounded(normal(random()), type);
  return dense;
}

}  // namespace test
