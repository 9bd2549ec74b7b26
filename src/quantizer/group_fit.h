// Fits a 4-bit grid to one group of weights, and scores them for the Ortho stream.
#pragma once

#include <cstdint>
#include <span>

#include "common/util/value_types.h"

namespace tw {

struct FitOptions {
  ValueType scale_type = ValueType::kF16;
  bool symmetric = true;
  bool clips = true;
};

struct Group {
  std::span<const float> weights;
  // What a squared error counts for. At 0, a weight has no say in the grid.
  std::span<const float> importance;
};

struct GroupGrid {
  float scale = 0;
  int zero = 8;

  [[nodiscard]] int code(float weight) const;
  [[nodiscard]] float value(int code) const { return scale * static_cast<float>(code - zero); }
  [[nodiscard]] float residual(float weight) const { return weight - value(code(weight)); }
};

// The largest magnitude that a grid with scales of this type can span.
float largest_weight(ValueType scale_type);
// If the largest magnitude is below this, scales of this type are too coarse for the weights.
float least_largest_weight(ValueType scale_type);

GroupGrid fit_grid(Group group, const FitOptions& options);

// About what taking each weight out would save the group's other weights, by way of a finer grid, if about `removed`
// of them go. `gains` is also its scratch memory.
void range_gains(Group group, const FitOptions& options, double removed, std::span<double> gains);

}  // namespace tw
