#include "support/reference.h"

#include <doctest/doctest.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace test {
namespace {

double bias_at(const EpilogueInputs& in, int64_t row, int64_t column) {
  if (in.bias.values.empty()) return 0;
  const int64_t batch = in.bias.rows > 1 ? row / in.batch_rows : 0;
  if (in.attrs.bias_kind == TW_BIAS_PER_ROW) return in.bias(batch, row % in.batch_rows);
  return in.bias(batch, in.attrs.bias_kind == TW_BIAS_PER_HEAD ? column / in.attrs.head_size : column);
}

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

bool is_kept(const EpilogueInputs& in, uint64_t i) {
  if (in.attrs.dropout == 0) return true;
  const auto words = philox({low(i / 8), high(i / 8), low(in.offset), high(in.offset)}, {low(in.seed), high(in.seed)});
  const uint32_t word = words.at(i % 8 / 2);
  return (i % 2 == 0 ? word % 65536 : word / 65536) >= std::round(in.attrs.dropout * 65536.0);
}

}  // namespace

double activate(double v, const tw_epilogue_attrs& attrs) {
  switch (attrs.activation) {
    case TW_ACTIVATION_RELU: return std::max(v, 0.0);
    case TW_ACTIVATION_LEAKY_RELU: return v >= 0 ? v : v * (attrs.leaky_slope != 0 ? attrs.leaky_slope : 0.01);
    case TW_ACTIVATION_GELU: return v / 2 * std::erfc(-v / std::numbers::sqrt2);
    case TW_ACTIVATION_GELU_TANH:
      return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * std::pow(v, 3))));
    case TW_ACTIVATION_SILU: return v / (1 + std::exp(-v));
    case TW_ACTIVATION_SIGMOID: return 1 / (1 + std::exp(-v));
    case TW_ACTIVATION_RELU_SQUARED: return std::pow(std::max(v, 0.0), 2);
    case TW_ACTIVATION_TANH_CAP: return attrs.cap * std::tanh(v / attrs.cap);
    default: return v;
  }
}

Dense multiply(const Dense& x, const Dense& weights, int64_t batches) {
  Dense y(x.rows, weights.rows / batches);
  for (int64_t row = 0; row < y.rows; ++row) {
    const double* first = &x.values[row * x.columns];
    const double* own = &weights.values[row / (x.rows / batches) * y.columns * x.columns];
    for (int64_t column = 0; column < y.columns; ++column) {
      y(row, column) = std::transform_reduce(first, first + x.columns, own + column * x.columns, 0.0);
    }
  }
  return y;
}

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const auto [a, b, c, d] = counter;
    const uint64_t p = a * 0xD2511F53ULL;
    const uint64_t q = c * 0xCD9E8D57ULL;
    counter = {high(q) ^ b ^ key[0], low(q), high(p) ^ d ^ key[1], low(p)};
    key = {key[0] + 0x9E3779B9U, key[1] + 0xBB67AE85U};
  }
  return counter;
}

EpilogueOutputs apply_epilogue(const Dense& products, const EpilogueInputs& in) {
  const bool gated = (in.attrs.flags & TW_EPILOGUE_GATED) != 0;
  const int64_t per_byte = (in.attrs.flags & TW_EPILOGUE_BIT_MASK) != 0 ? 8 : 1;
  const int64_t columns = gated ? products.columns / 2 : products.columns;
  EpilogueOutputs out{{products.rows, columns}, {products.rows, (columns + per_byte - 1) / per_byte}};
  for (int64_t row = 0; row < products.rows; ++row) {
    const auto biased = [&](int64_t column) { return products(row, column) + bias_at(in, row, column); };
    for (int64_t column = 0; column < columns; ++column) {
      double& y = out.y(row, column);
      if (is_kept(in, row * columns + column)) {
        out.mask(row, column / per_byte) += 1 << (column % per_byte);
        y = in.alpha * activate(biased(column), in.attrs) * (gated ? biased(columns + column) : 1) /
            (1.0 - in.attrs.dropout);
      }
      if (in.beta != 0) y += in.beta * in.old_y(row, column);
      if (!in.residual.values.empty()) y += in.residual(row, column);
    }
  }
  return out;
}

double relative_error(const Dense& got, const Dense& reference) {
  double error = 0;
  double signal = 0;
  for (size_t i = 0; i < reference.values.size(); ++i) {
    error += std::pow(got.values.at(i) - reference.values[i], 2);
    signal += std::pow(reference.values[i], 2);
  }
  return std::sqrt(error / signal);
}

void check_close(const Dense& got, const Dense& reference, double tolerance, Rows rows) {
  REQUIRE(got.rows == reference.rows);
  REQUIRE(got.columns == reference.columns);
  const std::vector<double>& wanted = reference.values;
  const double norm = std::sqrt(std::inner_product(wanted.begin(), wanted.end(), wanted.begin(), 0.0));
  const double rms = norm / std::sqrt(wanted.size());
  double squared_error = 0;
  int64_t wrong = 0;
  double size = rms;
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    if (rows == Rows::kUneven && i % got.columns == 0) {
      const double* row = &wanted[i];
      size = std::max(
          rms, std::sqrt(std::inner_product(row, row + got.columns, row, 0.0) / static_cast<double>(got.columns)));
    }
    const double error = std::abs(got.values[i] - wanted[i]);
    squared_error += error * error;
    if (error <= 4 * tolerance * (std::abs(wanted[i]) + size) || wrong++ > 0) continue;
    MESSAGE("[", i / got.columns, ", ", i % got.columns, "] is ", got.values[i], ", not ", wanted[i]);
  }
  CHECK(wrong == 0);
  CHECK(std::sqrt(squared_error) <= tolerance * norm);
}

}  // namespace test
