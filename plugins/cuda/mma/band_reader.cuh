// A warp's band of one slab in shared memory, decoded step by step.
#pragma once

#include "cuda/mma/decode.cuh"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

template <ValueType kType, DecodeMath kMath, int kSpan>
class BandReader {
 public:
  // `band` counts within the slab.
  __device__ __forceinline__ BandReader(const DecodePlan& plan, int band)
      : plan_(plan), params_(plan, band * kBandRows / 2 + lane_index() / 4) {}

  // Only the parameters are read through `slab`, so the codes may lie elsewhere.
  __device__ __forceinline__ void open(const uint8_t* band_codes, const uint8_t* slab) {
    slab_ = slab;
    codes_ = BandCopy::load(BandTile{reinterpret_cast<const uint32_t*>(band_codes)}, lane_index());
  }

  // For each step of the slab in turn.
  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    const int column = step * kStepColumns;
    if (column % kSpan == 0) decoder_.load(plan_, slab_, params_, (column >> plan_.span_shift) * (kSlabRows / 2));
    decoder_.decode(codes_.at[step / kPanelSteps], step % kPanelSteps, a);
  }

 private:
  BandCopy::Fragment codes_;
  const DecodePlan& plan_;
  ParamOffsets params_;
  const uint8_t* slab_ = nullptr;
  Decoder<kType, kMath> decoder_;
};

template <size_t kIndex>
struct VariantTag {
  static constexpr DecodeMath kMath = kDecodeVariants[kIndex].math;
  static constexpr int kSpan = kDecodeVariants[kIndex].span;
};

// Calls `visit` with the tag of the plan's variant. Each is a loop of its own; all else in a kernel is shared.
// `visit` must be inlined, since accumulators cannot pass through a call.
template <ValueType kType, size_t kIndex = 0, typename Visit>
__device__ __forceinline__ void visit_variant(const DecodePlan& plan, const Visit& visit) {
  constexpr bool kLast = kIndex + 1 == sizeof kDecodeVariants / sizeof(DecodeVariant);
  if constexpr (VariantTag<kIndex>::kMath != DecodeMath::kTwoTerms || kType == ValueType::kBf16) {
    if (kLast || plan.variant == kIndex) {
      visit(VariantTag<kIndex>{});
      return;
    }
  }
  if constexpr (!kLast) visit_variant<kType, kIndex + 1>(plan, visit);
}

}  // namespace tw::gpu
