// INT4's arithmetic for a 16-bit MMA: (code - zero) x scale + addend, on two weights at once where the types allow.
#pragma once

#include "cuda/weight_types/int4_plan.h"
#include "cuda/weight_types/pairs.cuh"

namespace tw::gpu {

// Where the parameters of a thread's two rows lie in a slab's first span. `pairs` leads on to the span that is wanted.
struct ParamOffsets {
  int scales;
  int zeros;

  __device__ __forceinline__ ParamOffsets(const Int4Plan& plan, int pair)
      : scales(Int4::kCodeBytes + pair * 2 * size_of_float(plan.param_type)), zeros(plan.zeros_offset + pair) {}

  // A nibble each, in bytes 0 and 2.
  [[nodiscard]] __device__ __forceinline__ uint32_t load_zeros(const Int4Plan& plan, const uint8_t* slab,
                                                               int pairs) const {
    return slab[zeros + pairs] * plan.zeros_factor + plan.zeros_addend;
  }
  [[nodiscard]] __device__ __forceinline__ const uint8_t* extras(const Int4Plan& plan, const uint8_t* slab) const {
    return slab + scales + (plan.extras_offset - Int4::kCodeBytes);
  }
  // As ScaleFormat::addend.
  [[nodiscard]] __device__ __forceinline__ float2 load_addends(const Int4Plan& plan, const uint8_t* slab, int pairs,
                                                               float2 scale) const {
    const float2 extra =
        plan.extra != Extra::kNone ? load_float_pair(extras(plan, slab), pairs, plan.param_type) : float2{};
    return plan.extra == Extra::kFloatZero ? float2{-extra.x * scale.x, -extra.y * scale.y} : extra;
  }
};

// The parameters of one span of a thread's two rows, and the arithmetic that applies them.
template <ComputeType kType, DecodeMath kMath, bool kPatched = false>
class Int4Span {
 public:
  __device__ __forceinline__ void load(const Int4Plan& plan, const uint8_t* slab, ParamOffsets own, int pairs,
                                       float2 factors) {
    const uint32_t zeros = own.load_zeros(plan, slab, pairs);
#pragma unroll
    for (int row = 0; row < 2; ++row) zeros_[row] = biased_codes<kStepType>(zeros, row);

    const uint8_t* scales = slab + own.scales;
    if constexpr (kMath == DecodeMath::kNative || kMath == DecodeMath::kNativeOffset) {
      scale_ = reinterpret_cast<const Param*>(scales)[pairs];
      const bool has_offsets = kMath == DecodeMath::kNativeOffset && (!kPatched || plan.extra != Extra::kNone);
      second_ = has_offsets ? reinterpret_cast<const Param*>(own.extras(plan, slab))[pairs] : bits_as<Param>(0);
    } else if constexpr (kMath == DecodeMath::kTwoTerms) {
      const float2 exact = __half22float2(reinterpret_cast<const __half2*>(scales)[pairs]);
      scale_ = __float22bfloat162_rn(exact);
      second_ = __floats2bfloat162_rn(exact.x - __low2float(scale_), exact.y - __high2float(scale_));
    } else {
      const float2 scale = load_float_pair(scales, pairs, plan.param_type);
      const float2 addend = own.load_addends(plan, slab, pairs, scale);
      scale_ = {scale.x * factors.x, scale.y * factors.y};
      second_ = {addend.x * factors.x, addend.y * factors.y};
    }
  }

  // If patched, `a` comes with what is to be added.
  __device__ __forceinline__ void decode(const NibbleCodes& codes, int step, uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = codes.word(step, i);
      a[i] = kPatched ? patched_weights(word, i % 2, a[i]) : weights(word, i % 2);
    }
  }

  // For DecodeMath::kFloat: the two weights of `row` in bytes 0 and 2.
  [[nodiscard]] __device__ __forceinline__ float2 unrounded(uint32_t word, int row) const {
    const float2 steps = __half22float2(steps_of(word, row));
    const float scale = row == 0 ? scale_.x : scale_.y;
    const float addend = row == 0 ? second_.x : second_.y;
    return {fmaf(steps.x, scale, addend), fmaf(steps.y, scale, addend)};
  }

 private:
  static constexpr ValueType kElement = element_of(kType);
  static constexpr ComputeType kStepType = kMath == DecodeMath::kFloat ? ComputeType::kF16 : kType;
  using Param = std::conditional_t<kMath == DecodeMath::kFloat, float2, Pair<kType>>;

  // Code minus zero, which is exact.
  [[nodiscard]] __device__ __forceinline__ auto steps_of(uint32_t word, int row) const -> Pair<kStepType> {
    return __hsub2(biased_codes<kStepType>(word, row), zeros_[row]);
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t weights(uint32_t word, int row) const {
    [[maybe_unused]] const Pair<kStepType> steps = steps_of(word, row);
    if constexpr (kMath == DecodeMath::kNative) {
      return bits_as<uint32_t>(__hmul2_rn(steps, both(scale_, row)));
    } else if constexpr (kMath == DecodeMath::kNativeOffset) {
      return bits_as<uint32_t>(__hfma2(steps, both(scale_, row), both(second_, row)));
    } else if constexpr (kMath == DecodeMath::kTwoTerms) {
      // Four bits times the three that the first term left over: this product is exact too.
      return bits_as<uint32_t>(__hfma2(steps, both(scale_, row), __hmul2_rn(steps, both(second_, row))));
    } else {
      const float2 pair = unrounded(word, row);
      return pack_pair<kElement>(pair.x, pair.y);
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t patched_weights(uint32_t word, int row, uint32_t patch) const {
    if constexpr (kMath == DecodeMath::kFloat) {
      const float2 pair = unrounded(word, row);
      return pack_pair<kElement>(pair.x + from_16_bits(patch, kElement), pair.y + from_16_bits(patch >> 16, kElement));
    } else {
      const Pair<kType> steps = steps_of(word, row);
      auto addend = bits_as<Pair<kType>>(patch);
      if constexpr (kMath == DecodeMath::kNativeOffset) addend = __hadd2_rn(addend, both(second_, row));
      if constexpr (kMath == DecodeMath::kTwoTerms) addend = __hfma2(steps, both(second_, row), addend);
      return bits_as<uint32_t>(__hfma2(steps, both(scale_, row), addend));
    }
  }

  Pair<kStepType> zeros_[2];  // With the same constant as the codes.
  Param scale_;               // Of both rows.
  Param second_;              // The addend, or the scale's second term.
};

}  // namespace tw::gpu
