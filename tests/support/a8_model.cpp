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

Dense Int8Rows::dequantized() const {
  Dense x = values;
  for (int64_t i = 0; i < std::ssize(x.values); ++i)
    x.values[i] *= scales.values[i / x.columns % std::ssize(scales.values)];
  return x;
}

Dense smoothed(Dense x, const Dense& smoothing) {
  for (int64_t i = 0; !smoothing.values.empty() && i < std::ssize(x.values); ++i)
    x.values[i] = f32(x.values[i] / smoothing.values[i % x.columns]);
  return x;
}

Int8Rows quantize_rows(const Dense& x, const Dense& given) {
  Int8Rows out{{x.rows, x.columns}, {1, x.rows}};
  for (int64_t row = 0; row < x.rows; ++row) {
    const std::vector<double> own = x.slice(row, 1, 0, x.columns).values;
    if (!std::ranges::all_of(own, [](double v) { return std::isfinite(v); })) {
      out.scales.values[row] = NAN;
      continue;
    }
    const double largest = std::max(std::ranges::max(own), -std::ranges::min(own));
    const float scale =
        f32(given.values.empty() ? std::max(largest / 127, 0x1p-126) : given.values[row % given.values.size()]);
    out.scales.values[row] = scale;
    for (int64_t column = 0; column < x.columns; ++column) {
      out.values(row, column) = std::clamp(std::nearbyint(f32(own[column]) * (1 / scale)), -127.0F, 127.0F);
    }
  }
  return out;
}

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

}  // namespace test
