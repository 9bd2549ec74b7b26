// Chooses among INT4's decoders, which differ in the parameters that they can take. Each rounds a weight once.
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

  [[nodiscard]] TW_HOST_DEVICE constexpr bool exists_for(ComputeType compute) const {
    if (math == DecodeMath::kTwoTerms) return compute == ComputeType::kBf16;
    if (math == DecodeMath::kNativeOffset) return compute != ComputeType::kInt8;
    return !patched || math == DecodeMath::kNative || span == kStepColumns || compute == ComputeType::kInt8;
  }
};

// A weight takes the first that can serve it. Each is compiled into every INT4 kernel, so the list is short. With a
// stream that adds zeros, a weight gets the bits that it gets without.
inline constexpr DecodeVariant kDecodeVariants[] = {
    {DecodeMath::kNative, 128},         {DecodeMath::kNative, 32},
    {DecodeMath::kNativeOffset, 32},    {DecodeMath::kTwoTerms, 128},
    {DecodeMath::kTwoTerms, 32},        {DecodeMath::kFloat, 128},
    {DecodeMath::kFloat, 16},           {DecodeMath::kNative, 128, true},
    {DecodeMath::kTwoTerms, 128, true}, {DecodeMath::kNativeOffset, 32, true},
    {DecodeMath::kFloat, 128, true},    {DecodeMath::kFloat, 16, true}};

struct Int4Plan {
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
};

inline bool can_decode(DecodeVariant variant, const WeightLayout& weight, ComputeType compute, bool patched) {
  if (variant.patched != patched || weight.scales.span < variant.span || !variant.exists_for(compute)) return false;
  if (variant.math == DecodeMath::kFloat) return true;
  if (weight.scales_rows(compute)) return false;
  const bool takes_f16 = variant.math == DecodeMath::kTwoTerms || compute == ComputeType::kInt8;
  const bool takes_offsets = variant.math == DecodeMath::kNativeOffset;
  return weight.scales.type == (takes_f16 ? ValueType::kF16 : element_of(compute)) &&
         (weight.scales.extra == Extra::kNone || (takes_offsets && weight.scales.extra == Extra::kOffset));
}

inline Int4Plan plan_int4(const WeightLayout& weight, ComputeType compute, bool patched) {
  constexpr uint32_t kTwice = 0x00010001;
  const ScaleFormat& format = weight.scales;
  Int4Plan plan{.span_shift = __builtin_ctz(format.span),
                .zeros_offset = format.has_zeros ? Int4::zeros_offset(format) : Int4::kCodeBytes,
                .zeros_factor = format.has_zeros ? kTwice : 0,
                .zeros_addend = format.common_zero * 0x11U * kTwice,
                .extras_offset = Int4::extras_offset(format),
                .param_type = format.type,
                .extra = format.extra};
  while (!can_decode(kDecodeVariants[plan.variant], weight, compute, patched)) ++plan.variant;
  return plan;
}

// Relative to the first variant's: each further span loads parameters, and BF16 shifts the odd rows' codes.
inline double int4_decode_cost(const WeightLayout& weight, ComputeType compute) {
  constexpr double kByMath[] = {1, 1, 1.2, 1.7};
  const DecodeVariant variant = kDecodeVariants[plan_int4(weight, compute, false).variant];
  const int further_spans = kSlabColumns / variant.span - 1;
  return kByMath[static_cast<int>(variant.math)] + 0.04 * further_spans + (compute == ComputeType::kBf16 ? 0.08 : 0);
}

}  // namespace tw::gpu
