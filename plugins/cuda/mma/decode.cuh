// Decodes INT4 codes in registers into the A fragment of a 16-bit MMA. A thread has one pair of rows.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "cuda/copy/tiled_copy.h"
#include "cuda/mma/decode_plan.h"

namespace tw::gpu {

// A warp's codes in one slab: a row of words for each panel, four of them a thread.
using BandTile = SharedTile<const uint32_t, kSlabColumns / kPanelColumns, kPanelBytes / 4>;
using BandCopy = TiledCopy<VectorAtom<uint32_t, 4>, Layout<1, 32>, Layout<BandTile::kRows, 1>>;
using PanelCodes = BandCopy::Atom::Value;

template <FloatType kType>
using Pair = std::conditional_t<kType == FloatType::kF16, __half2, __nv_bfloat162>;

// A constant plus the code, for the two codes of `row` in bytes 0 and 2. The constant's exponent makes the mantissa
// bits that the nibble lands in count whole numbers, so one logic instruction converts both.
template <FloatType kType>
__device__ __forceinline__ Pair<kType> biased_codes(uint32_t word, int row) {
  constexpr bool kF16 = kType == FloatType::kF16;
  // BF16's mantissa is too short to take the high nibble where it lies.
  const uint32_t bits = kF16 ? word : word >> (4 * row);
  const uint32_t mask = kF16 && row == 1 ? 0x00F000F0 : 0x000F000F;
  constexpr uint32_t kConstants[2] = {kF16 ? 0x64006400 : 0x43004300, kF16 ? 0x54005400 : 0x43004300};
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(kConstants[row]));
  return bits_as<Pair<kType>>(result);
}

template <typename PairType>
__device__ __forceinline__ PairType both(PairType pair, int row) {
  return row == 0 ? PairType(pair.x, pair.x) : PairType(pair.y, pair.y);
}

// The parameters of one span of a thread's two rows, and the arithmetic that applies them.
template <FloatType kType, DecodeMath kMath>
class Decoder {
 public:
  __device__ __forceinline__ void load(const DecodePlan& plan, const uint8_t* slab, int span, int pair) {
    const int index = span * (kSlabRows / 2) + pair;
    const uint32_t zeros = plan.has_zeros ? slab[plan.zeros_offset + index] : plan.common_zeros;
#pragma unroll
    for (int row = 0; row < 2; ++row) zeros_[row] = biased_codes<kStepType>(zeros * 0x00010001, row);

    const uint8_t* scales = slab + kSlabCodeBytes;
    const uint8_t* extras = slab + plan.extras_offset;
    if constexpr (kMath == DecodeMath::kNative) {
      scale_ = reinterpret_cast<const Param*>(scales)[index];
      second_ = bits_as<Param>(plan.extra != Extra::kNone ? reinterpret_cast<const uint32_t*>(extras)[index] : 0U);
    } else if constexpr (kMath == DecodeMath::kTwoTerms) {
      const float2 exact = __half22float2(reinterpret_cast<const __half2*>(scales)[index]);
      scale_ = __float22bfloat162_rn(exact);
      second_ = __floats2bfloat162_rn(exact.x - __low2float(scale_), exact.y - __high2float(scale_));
    } else {
      const float2 scale = load_floats(scales, index, plan.param_type);
      float2 addend = plan.extra != Extra::kNone ? load_floats(extras, index, plan.param_type) : float2{};
      if (plan.extra == Extra::kFloatZero) addend = {-addend.x * scale.x, -addend.y * scale.y};
      scale_ = {scale.x * plan.range_factor, scale.y * plan.range_factor};
      second_ = {addend.x * plan.range_factor, addend.y * plan.range_factor};
    }
  }

  // `step` counts within the panel.
  __device__ __forceinline__ void decode(const PanelCodes& codes, int step, uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = weights(codes.at[i / 2 * 2 + step / 2] >> (step % 2 * 8), i % 2);
  }

 private:
  static constexpr FloatType kStepType = kMath == DecodeMath::kFloat ? FloatType::kF16 : kType;
  using Param = std::conditional_t<kMath == DecodeMath::kFloat, float2, Pair<kType>>;

  __device__ __forceinline__ static float2 load_floats(const uint8_t* plane, int index, FloatType type) {
    if (type == FloatType::kF32) return reinterpret_cast<const float2*>(plane)[index];
    const uint32_t word = reinterpret_cast<const uint32_t*>(plane)[index];
    return {from_16_bits(word, type), from_16_bits(word >> 16, type)};
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t weights(uint32_t word, int row) const {
    const Pair<kStepType> steps = __hsub2(biased_codes<kStepType>(word, row), zeros_[row]);  // Exact.
    if constexpr (kMath == DecodeMath::kNative) {
      return bits_as<uint32_t>(__hfma2(steps, both(scale_, row), both(second_, row)));
    } else if constexpr (kMath == DecodeMath::kTwoTerms) {
      // Four bits times the three that the first term left over: this product is exact too.
      return bits_as<uint32_t>(__hfma2(steps, both(scale_, row), __hmul2_rn(steps, both(second_, row))));
    } else {
      const float scale = row == 0 ? scale_.x : scale_.y;
      const float addend = row == 0 ? second_.x : second_.y;
      return pack_pair<kType>(fmaf(__low2float(steps), scale, addend), fmaf(__high2float(steps), scale, addend));
    }
  }

  Pair<kStepType> zeros_[2];  // With the same constant as the codes.
  Param scale_;               // Of both rows.
  Param second_;              // The addend, or the scale's second term.
};

}  // namespace tw::gpu
