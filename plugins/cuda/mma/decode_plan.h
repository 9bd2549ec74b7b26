// How a kernel turns one weight's codes into 16-bit values. Each way rounds a weight once.
#pragma once

#include "common/weight_layout.h"

namespace tw::gpu {

// The arithmetic. The first two cost a subtraction and a multiply-add for two weights.
enum class DecodeMath : uint8_t {
  kNative,        // Scales have the compute type.
  kNativeOffset,  // So have the offsets.
  kTwoTerms,      // FP16 scales under BF16: a scale is the exact sum of two BF16 values, for one more multiplication.
  kFloat          // Anything else, by way of FP32.
};

// A main loop: its arithmetic, and the columns for which it loads parameters once.
struct DecodeVariant {
  DecodeMath math;
  int span;
};

// A weight takes the first that can serve it. Each is compiled into every kernel, so the list is short.
inline constexpr DecodeVariant kDecodeVariants[] = {{DecodeMath::kNative, 128},      {DecodeMath::kNative, 32},
                                                    {DecodeMath::kNativeOffset, 32}, {DecodeMath::kTwoTerms, 128},
                                                    {DecodeMath::kTwoTerms, 32},     {DecodeMath::kFloat, 128},
                                                    {DecodeMath::kFloat, 16}};

struct DecodePlan {
  int32_t variant = 0;  // Its index.
  int32_t span_shift = 0;
  // A byte of two zeros times the factor, plus the addend, is both zeros twice. Without a branch, a weight that has
  // none reads any byte and multiplies it by 0.
  int32_t zeros_offset = 0;
  uint32_t zeros_factor = 0;
  uint32_t zeros_addend = 0;
  int32_t extras_offset = 0;
  ValueType param_type = ValueType::kF32;
  Extra extra = Extra::kNone;
  float range_factor = 1;
  float inverse_range_factor = 1;
};

inline bool can_decode(DecodeVariant variant, const WeightLayout& weight, ValueType compute) {
  if (weight.span < variant.span) return false;
  if (variant.math == DecodeMath::kFloat) return true;
  if (weight.range_factor(compute) != 1) return false;
  const ValueType param_type = variant.math == DecodeMath::kTwoTerms ? ValueType::kF16 : compute;
  return weight.param_type == param_type &&
         weight.extra == (variant.math == DecodeMath::kNativeOffset ? Extra::kOffset : Extra::kNone);
}

inline DecodePlan plan_decode(const WeightLayout& weight, ValueType compute) {
  if (weight.dense) return {};
  constexpr uint32_t kTwice = 0x00010001;
  DecodePlan plan{.span_shift = __builtin_ctz(weight.span),
                  .zeros_offset = weight.has_zeros ? weight.zeros_offset() : kSlabCodeBytes,
                  .zeros_factor = weight.has_zeros ? kTwice : 0,
                  .zeros_addend = weight.common_zero * 0x11U * kTwice,
                  .extras_offset = weight.extras_offset(),
                  .param_type = weight.param_type,
                  .extra = weight.extra,
                  .range_factor = weight.range_factor(compute)};
  plan.inverse_range_factor = 1 / plan.range_factor;
  while (!can_decode(kDecodeVariants[plan.variant], weight, compute)) ++plan.variant;
  return plan;
}

}  // namespace tw::gpu
