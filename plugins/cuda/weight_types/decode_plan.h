// How a kernel turns one weight's codes into 16-bit or INT8 values. Each way rounds a weight once.
#pragma once

#include "common/weight_types/weight_layout.h"

namespace tw::gpu {

// The arithmetic. The first two cost a subtraction and a multiply-add for two 16-bit weights.
enum class DecodeMath : uint8_t {
  kNative,        // Scales have the compute type, or FP16 for INT8.
  kNativeOffset,  // So have the offsets, if there are any.
  kTwoTerms,      // FP16 scales under BF16: a scale is the exact sum of two BF16 values, for one more multiplication.
  kFloat          // Anything else, by way of FP32.
};

// A main loop: its arithmetic, the columns for which it loads parameters once, and whether it adds an Ortho stream.
struct DecodeVariant {  // NOLINT(*Padding)
  DecodeMath math;
  int span;
  bool patched = false;

  [[nodiscard]] TW_HOST_DEVICE constexpr bool exists_for(ValueType compute) const {
    if (math == DecodeMath::kTwoTerms) return compute == ValueType::kBf16;
    if (math == DecodeMath::kNativeOffset) return compute != ValueType::kInt8;
    return !patched || math == DecodeMath::kNative || span == kStepColumns || compute == ValueType::kInt8;
  }
};

// A weight takes the first that can serve it. Each is compiled into every kernel, so the list is short. With a stream
// that adds zeros, a weight gets the bits that it gets without.
inline constexpr DecodeVariant kDecodeVariants[] = {
    {DecodeMath::kNative, 128},         {DecodeMath::kNative, 32},
    {DecodeMath::kNativeOffset, 32},    {DecodeMath::kTwoTerms, 128},
    {DecodeMath::kTwoTerms, 32},        {DecodeMath::kFloat, 128},
    {DecodeMath::kFloat, 16},           {DecodeMath::kNative, 128, true},
    {DecodeMath::kTwoTerms, 128, true}, {DecodeMath::kNativeOffset, 32, true},
    {DecodeMath::kFloat, 128, true},    {DecodeMath::kFloat, 16, true}};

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

inline bool can_decode(DecodeVariant variant, const WeightLayout& weight, ValueType compute, bool patched) {
  if (variant.patched != patched || weight.span < variant.span || !variant.exists_for(compute)) return false;
  if (variant.math == DecodeMath::kFloat) return true;
  if (weight.range_factor(compute) != 1) return false;
  const bool takes_f16 = variant.math == DecodeMath::kTwoTerms || compute == ValueType::kInt8;
  const bool takes_offsets = variant.math == DecodeMath::kNativeOffset;
  return weight.param_type == (takes_f16 ? ValueType::kF16 : compute) &&
         (weight.extra == Extra::kNone || (takes_offsets && weight.extra == Extra::kOffset));
}

inline DecodePlan plan_decode(const WeightLayout& weight, ValueType compute, bool patched = false) {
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
  while (!can_decode(kDecodeVariants[plan.variant], weight, compute, patched)) ++plan.variant;
  return plan;
}

}  // namespace tw::gpu
