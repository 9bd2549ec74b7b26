// How a kernel turns one weight's codes into 16-bit values. Each way rounds a weight once.
#pragma once

#include "common/weight_layout.h"

namespace tw::gpu {

enum class DecodeMath : uint8_t {
  kNative,    // Parameters have the compute type: a subtraction and a multiply-add for two weights.
  kTwoTerms,  // FP16 scales under BF16: a scale is the exact sum of two BF16 values, for one more multiplication.
  kFloat      // Anything else, by way of FP32.
};

// Columns for which each way loads parameters once, if a span is less than a slab.
TW_HOST_DEVICE constexpr int fine_span(DecodeMath math) { return math == DecodeMath::kFloat ? 16 : 32; }

struct DecodePlan {
  DecodeMath math = DecodeMath::kFloat;
  FloatType param_type = FloatType::kF32;
  Extra extra = Extra::kNone;
  bool has_zeros = false;
  uint32_t common_zeros = 0;  // In both nibbles of a byte.
  int32_t span_shift = 0;
  int32_t extras_offset = 0;
  int32_t zeros_offset = 0;
  float range_factor = 1;
  float inverse_range_factor = 1;

  [[nodiscard]] TW_HOST_DEVICE bool fine() const { return (1 << span_shift) < kSlabColumns; }
};

inline DecodePlan plan_decode(const WeightLayout& weight, FloatType compute) {
  DecodePlan plan{.param_type = weight.param_type,
                  .extra = weight.extra,
                  .has_zeros = weight.has_zeros,
                  .common_zeros = weight.common_zero * 0x11U,
                  .span_shift = __builtin_ctz(weight.span),
                  .extras_offset = weight.extras_offset(),
                  .zeros_offset = weight.zeros_offset(),
                  .range_factor = weight.range_factor(compute)};
  plan.inverse_range_factor = 1 / plan.range_factor;
  if (weight.span < fine_span(DecodeMath::kNative) || plan.range_factor != 1) return plan;
  if (weight.param_type == compute && weight.extra != Extra::kFloatZero) {
    plan.math = DecodeMath::kNative;
  } else if (weight.param_type == FloatType::kF16 && weight.extra == Extra::kNone) {
    plan.math = DecodeMath::kTwoTerms;
  }
  return plan;
}

}  // namespace tw::gpu
