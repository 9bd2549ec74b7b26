// What the host works out for a kernel's decoder.
#pragma once

#include "cuda/weight_types/int4_plan.h"

namespace tw::gpu {

struct DecodePlan {
  Int4Plan int4;
  float range_factor = 1;  // These are as in WeightLayout.
  float inverse_range_factor = 1;
  bool scales_rows = false;
  uint8_t span_shift = 0;
  ScaleFormat format;

  template <WeightType kWeight>
  [[nodiscard]] TW_HOST_DEVICE bool is_by_rows() const {
    return info_of(kWeight).has_row_scales && format.by_rows;
  }
};

inline DecodePlan plan_decode(const WeightLayout& weight, ComputeType compute, bool patched) {
  if (weight.dense()) return {};
  const float factor = weight.range_factor(compute);
  return {weight.type == WeightType::kInt4 ? plan_int4(weight, compute, patched) : Int4Plan{},
          factor,
          1 / factor,
          weight.scales_rows(compute),
          static_cast<uint8_t>(__builtin_ctz(weight.scales.span)),
          weight.scales};
}

}  // namespace tw::gpu
