// Floats and random data for the references. None of it shares code with the library.
#pragma once

#include <random>
#include <tilewright/tilewright.hpp>
#include <vector>

namespace test {

enum class Type : uint8_t { kF16, kBf16, kF32 };
inline constexpr Type kTypes[] = {Type::kF16, Type::kBf16, Type::kF32};
inline constexpr Type kHalfTypes[] = {Type::kF16, Type::kBf16};

tw_dtype dtype_of(Type type);
// Rounds to nearest even. The bits of a 16-bit type are in the low half.
uint32_t encode(double value, Type type);
double decode(uint32_t bits, Type type);
inline double rounded(double value, Type type) { return decode(encode(value, type), type); }
// By a search among the type's values, to which it saturates.
uint8_t encode_float8(double value, tw_dtype dtype);
// Of a finite value.
double decode_float8(uint8_t bits, tw_dtype dtype);

// Row-major.
struct Dense {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values;

  Dense() = default;
  Dense(int64_t row_count, int64_t column_count) : rows(row_count), columns(column_count), values(rows * columns) {}
  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  bool operator==(const Dense&) const = default;
  [[nodiscard]] Dense slice(int64_t first_row, int64_t row_count, int64_t first_column, int64_t column_count) const;
  [[nodiscard]] Dense above(const Dense& lower) const;
};

// Seeded anew in each process, or from TW_TEST_SEED. The seed is printed.
std::mt19937_64& random();
int64_t random_between(int64_t low, int64_t high);
double random_real(double low, double high);
// Normally distributed, and representable in `type`.
Dense random_dense(int64_t rows, int64_t columns, Type type, double deviation = 1);

}  // namespace test
