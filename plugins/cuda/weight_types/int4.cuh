// INT4's decoders. Its scales, zeros and groups vary from weight to weight, so it has a decoder for each of
// kDecodeVariants, and a kernel branches once to the main loop of the one that the host chose.
#pragma once

#include "cuda/weight_types/decoder.cuh"
#include "cuda/weight_types/int4_to_int8.cuh"

namespace tw::gpu {

template <ComputeType kType, size_t kIndex>
class Int4Decoder {
  static constexpr bool kInt8 = kType == ComputeType::kInt8;
  static constexpr DecodeMath kMath = kDecodeVariants[kIndex].math;
  static constexpr int kSpan = kDecodeVariants[kIndex].span;
  using Rows = std::conditional_t<kInt8, RowGrids, RowFactorPair>;

 public:
  static constexpr bool kScalesRows = kType == ComputeType::kF16 && kMath == DecodeMath::kFloat;
  static constexpr bool kPatched = kDecodeVariants[kIndex].patched;
  static constexpr bool kManyParams = kSpan < kSlabColumns || kMath == DecodeMath::kFloat;

  __device__ __forceinline__ Int4Decoder(const DecodePlan& plan, int band, const Rows& rows)
      : plan_(plan.int4), rows_(rows), params_(plan_, own_pair(band)) {
    if constexpr (kInt8 || kPatched) {
      params_.scales = kept(params_.scales);
      params_.zeros = kept(params_.zeros);
    }
#pragma unroll
    for (int turn = 0; turn < (kInt8 ? 2 : 0); ++turn) pieces_[turn] = kept(int8_piece_offset(lane_index(), turn));
  }

  __device__ __forceinline__ void load_codes(const uint8_t* band_codes) {
    if constexpr (kInt8) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        codes_[i / 2].pieces[i % 2] =
            *reinterpret_cast<const uint2*>(band_codes + pieces_[i % 2] + i / 2 * kPanelBytes);
    } else {
      codes_.load(band_codes);
    }
  }

  __device__ __forceinline__ void load_params(const uint8_t* slab) {
    slab_ = slab;
    load_span(0);
  }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    if constexpr (kInt8) {
#pragma unroll
      for (int run = 2 * step; run < 2 * step + 2; ++run) {
        if (starts_later_span(run)) load_span(run);
        span_.decode(codes_[run / kPanelSteps], run % kPanelSteps, a + run % 2 * 2);
      }
    } else {
      if (starts_later_span(step)) load_span(step);
      span_.decode(codes_, step, a);
    }
  }

 private:
  // A run is 16 columns.
  __device__ __forceinline__ static bool starts_later_span(int run) {
    return run > 0 && run * kStepColumns % kSpan == 0;
  }
  __device__ __forceinline__ void load_span(int run) {
    const int pairs_before = (run * kStepColumns >> plan_.span_shift) * (kSlabRows / 2);
    if constexpr (kInt8) {
      span_.load(plan_, slab_, params_, pairs_before, rows_.grids);
    } else {
      span_.load(plan_, slab_, params_, pairs_before, rows_.factors);
    }
  }

  std::conditional_t<kInt8, Int8Codes[BandTile::kRows], NibbleCodes> codes_;
  const Int4Plan& plan_;
  Rows rows_;
  ParamOffsets params_;
  int pieces_[2] = {};
  const uint8_t* slab_ = nullptr;
  std::conditional_t<kInt8, Int4ToInt8Span<kMath>, Int4Span<kType, kMath, kPatched>> span_;
};

template <ComputeType kType, size_t kIndex>
inline constexpr bool kVariantExists = kDecodeVariants[kIndex].exists_for(kType);
// The last one with or without patches takes any weight.
template <bool kPatches, size_t kIndex>
inline constexpr bool kIsLastVariant =
    kDecodeVariants[kIndex].span == kStepColumns && kDecodeVariants[kIndex].patched == kPatches;

template <>
struct Decoders<WeightType::kInt4> {
  // `visit` must be inlined, since accumulators cannot pass through a call.
  template <ComputeType kType, bool kPatches, size_t kIndex = 0, typename Visit>
  __device__ __forceinline__ static void visit(const DecodePlan& plan, const Visit& visit) {
    constexpr bool kLast = kIsLastVariant<kPatches, kIndex>;
    if constexpr (kVariantExists<kType, kIndex>) {
      if (kLast || plan.int4.variant == kIndex) {
        visit(DecoderTag<Int4Decoder<kType, kIndex>>{});
        return;
      }
    }
    if constexpr (!kLast) Decoders::visit<kType, kPatches, kIndex + 1>(plan, visit);
  }

  __device__ __forceinline__ static void in_f32(const DecodePlan& plan, float2 factors, ValueType rounding,
                                                BandPlace band, int step, float2 (&weights)[4]) {
    Int4Span<ComputeType::kF16, DecodeMath::kFloat> span;
    span.load(plan.int4, band.slab, {plan.int4, own_pair(band.band)},
              (step * kStepColumns >> plan.int4.span_shift) * (kSlabRows / 2), factors);
#pragma unroll
    for (int i = 0; i < 4; ++i) weights[i] = span.unrounded(NibbleCodes::load_word(band.codes, step, i), i % 2);
    if (rounding == ValueType::kF32) return;
#pragma unroll
    for (float2& pair : weights) pair = {round_to(pair.x, rounding), round_to(pair.y, rounding)};
  }
};

}  // namespace tw::gpu
