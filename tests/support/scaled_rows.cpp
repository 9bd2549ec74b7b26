#include "support/scaled_rows.h"

#include <algorithm>
#include <cmath>

namespace test {
namespace {

float f32(double value) { return static_cast<float>(value); }

double nearest(float value, int32_t compute) {
  if (compute == TW_COMPUTE_A8) return std::clamp(std::nearbyint(value), -127.0F, 127.0F);
  return decode_float8(encode_float8(value, tilewright::kFloat8E4m3), tilewright::kFloat8E4m3);
}

}  // namespace

Dense ScaledRows::dequantized() const {
  const int64_t blocks = scales_a_row(compute, values.columns);
  Dense x = values;
  for (int64_t i = 0; i < std::ssize(x.values); ++i) {
    const int64_t block = blocks == 1 ? 0 : i % x.columns / 128;
    x.values[i] *= scales.values[(i / x.columns * blocks + block) % std::ssize(scales.values)];
  }
  return x;
}

Dense normalized(Dense x, const Dense& weight, double epsilon) {
  for (int64_t row = 0; !weight.values.empty() && row < x.rows; ++row) {
    double squares = 0;
    for (int64_t column = 0; column < x.columns; ++column) squares += x(row, column) * x(row, column);
    const float factor =
        1 / std::sqrt(f32(squares) / static_cast<float>(x.columns) + f32(epsilon != 0 ? epsilon : 1e-6));
    for (int64_t column = 0; column < x.columns; ++column)
      x(row, column) = f32(x(row, column)) * factor * f32(weight(0, column));
  }
  return x;
}

Dense smoothed(Dense x, const Dense& smoothing) {
  for (int64_t i = 0; !smoothing.values.empty() && i < std::ssize(x.values); ++i)
    x.values[i] = f32(x.values[i] / smoothing.values[i % x.columns]);
  return x;
}

ScaledRows quantize_rows(int32_t compute, const Dense& x, const Dense& given) {
  const int64_t blocks = scales_a_row(compute, x.columns);
  const int64_t width = blocks == 1 ? x.columns : 128;
  const double top = compute == TW_COMPUTE_A8 ? 127 : 448;
  ScaledRows out{compute, {x.rows, x.columns}, {x.rows, blocks}};
  for (int64_t i = 0; i < x.rows * blocks; ++i) {
    const int64_t row = i / blocks;
    const int64_t first = i % blocks * width;
    const std::vector<double> own = x.slice(row, 1, first, std::min(width, x.columns - first)).values;
    if (!std::ranges::all_of(own, [](double v) { return std::isfinite(v); })) {
      out.scales.values[i] = NAN;
      continue;
    }
    const double largest = std::max(std::ranges::max(own), -std::ranges::min(own));
    const float scale =
        f32(given.values.empty() ? std::max(largest / top, 0x1p-126) : given.values[row % given.values.size()]);
    out.scales.values[i] = scale;
    for (int64_t j = 0; j < std::ssize(own); ++j)
      out.values(row, first + j) = nearest(f32(own[j]) * (1 / scale), compute);
  }
  return out;
}

}  // namespace test
