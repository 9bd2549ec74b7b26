#include "support/a8_model.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace test {
namespace {

float f32(double value) { return static_cast<float>(value); }

struct Group {
  double scale;
  double zero;
  double offset;

  // A zero of a float type is an offset, unless all are the integers 0 to 15.
  Group(const Quantized& q, int64_t row, int64_t group)
      : scale(q.scales(row, group)),
        zero(q.zeros == Zeros::kFloat ? 0 : q.zero_points(row, group)),
        offset(q.zeros == Zeros::kFloat ? f32(-q.zero_points(row, group) * scale) : q.offsets(row, group)) {}

  [[nodiscard]] float weight(double code) const { return f32((code - zero) * scale + offset); }

  [[nodiscard]] double steps(double code, float unit) const {
    const double slope = 2 * std::floor(f32(scale * unit) / 2.0) + 1;
    if (offset != 0) return std::floor(((code - 8) * slope + std::floor(weight(8) * unit) + 8) / 16);
    const bool ties_go_up = slope - 4 * std::floor(slope / 4) == 3;
    return std::floor(((code - zero) * slope + (ties_go_up ? 8 : 7)) / 16);
  }
};

double cut_to_13_bits(double value) {
  const int shift = 12 - std::max(std::ilogb(value), -126);
  return std::ldexp(std::trunc(std::ldexp(value, shift)), -shift);
}

}  // namespace

Dense a8_weights(const Quantized& base, const Dense& ortho, float alpha) {
  const std::set<int32_t> groups(base.group_of.begin(), base.group_of.end());
  const auto entry = [&](int64_t row, int64_t column) { return ortho.values.empty() ? 0 : ortho(row, column); };
  Dense result(base.n, base.k);
  for (int64_t row = 0; row < base.n; ++row) {
    float bound = 0;
    for (const int32_t index : groups) {
      const Group group(base, row, index);
      bound = std::max({bound, std::abs(group.weight(0)), std::abs(group.weight(15))});
    }
    float correction = 0;
    for (int64_t column = 0; column < base.k; ++column)
      correction = std::max(correction, std::abs(f32(alpha * entry(row, column))));
    const float range = std::max(bound + std::min(bound, correction), 0x1p-100F);
    const float unit = 2008 / range;
    const double step = bound == 0 ? 0 : range / 125.5;
    for (int64_t column = 0; column < base.k; ++column) {
      result(row, column) = step * Group(base, row, base.group_of[column]).steps(base.codes(row, column), unit);
      if (entry(row, column) == 0) continue;
      const float steps = f32(cut_to_13_bits(entry(row, column))) * (alpha * (unit / 16));
      result(row, column) += std::abs(steps) <= 63 ? step * std::nearbyint(steps) : alpha * entry(row, column);
    }
  }
  return result;
}

Dense a8_weights_of_bytes(const Dense& weights, const Dense& scales, const Dense& zeros) {
  Dense result(weights.rows, weights.columns);
  for (int64_t row = 0; row < weights.rows; ++row) {
    float bound = 0;
    for (int64_t column = 0; column < weights.columns; ++column) {
      const double farthest = std::max(zeros(row, column), 255 - zeros(row, column));
      bound = std::max(bound, f32(farthest * std::abs(scales(row, column))));
    }
    const float range = std::max(bound, 0x1p-100F);
    for (int64_t column = 0; column < weights.columns; ++column) {
      const double scale = scales(row, column);
      if (scale == 0) continue;
      const double slope = rounded(f32(scale) * (2008 / range) / 16, Type::kF16);
      result(row, column) = range / 125.5 * std::nearbyint(std::round(weights(row, column) / scale) * slope);
    }
  }
  return result;
}

}  // namespace test
