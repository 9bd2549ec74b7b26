// A warp's band of one slab in shared memory, decoded step by step.
#pragma once

#include "cuda/ortho/patch.cuh"

namespace tw::gpu {

template <ValueType kType, typename Variant>
class BandReader {
 public:
  // `band` counts within the slab.
  __device__ __forceinline__ BandReader(const DecodePlan& plan, const Correction& correction,
                                        const BandUnits<kType>& units, int band)
      : plan_(plan),
        units_(units),
        params_(plan, band * kBandRows / 2 + lane_index() / 4),
        patch_(correction, units, band) {
    if constexpr (kInt8 || Variant::kPatched) {
      params_.scales = kept(params_.scales);
      params_.zeros = kept(params_.zeros);
    }
#pragma unroll
    for (int turn = 0; turn < (kInt8 ? 2 : 0); ++turn) pieces_[turn] = kept(int8_piece_offset(lane_index(), turn));
  }

  // Only the parameters are read through `slab`, so the codes may lie elsewhere. A patched variant overwrites them.
  __device__ __forceinline__ void open(uint8_t* band_codes, const uint8_t* slab, const uint32_t* cell) {
    slab_ = slab;
    if constexpr (kInt8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        codes_.at[i / 2].pieces[i % 2] =
            *reinterpret_cast<const uint2*>(band_codes + pieces_[i % 2] + i / 2 * kPanelBytes);
      }
    } else {
      codes_ = BandCopy::load(BandTile{reinterpret_cast<const uint32_t*>(band_codes)}, lane_index());
    }
    patch_.open(band_codes, cell);
  }

  // For each of the `slab_steps` in turn.
  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    patch_.read(step, a);
    if constexpr (kInt8) {
#pragma unroll
      for (int run = 2 * step; run < 2 * step + 2; ++run) {
        if (starts_span(run)) decoder_.load(plan_, slab_, params_, pairs_before(run), units_.grids);
        decoder_.decode(codes_.at[run / kPanelSteps], run % kPanelSteps, a + run % 2 * 2);
      }
    } else {
      if (starts_span(step)) decoder_.load(plan_, slab_, params_, pairs_before(step));
      decoder_.decode(codes_.at[step / kPanelSteps], step % kPanelSteps, a);
    }
  }

 private:
  static constexpr bool kInt8 = kType == ValueType::kInt8;
  struct Int8Fragment {
    Int8Codes at[BandTile::kRows];
  };

  // A run is 16 columns.
  __device__ __forceinline__ static bool starts_span(int run) { return run * kStepColumns % Variant::kSpan == 0; }
  [[nodiscard]] __device__ __forceinline__ int pairs_before(int run) const {
    return (run * kStepColumns >> plan_.span_shift) * (kSlabRows / 2);
  }

  std::conditional_t<kInt8, Int8Fragment, BandCopy::Fragment> codes_;
  const DecodePlan& plan_;
  const BandUnits<kType>& units_;
  ParamOffsets params_;
  int pieces_[2] = {};
  const uint8_t* slab_ = nullptr;
  std::conditional_t<kInt8, Int8Decoder<Variant::kMath, Variant::kPatched>,
                     Decoder<kType, Variant::kMath, Variant::kPatched>>
      decoder_;
  std::conditional_t<Variant::kPatched, Patch<kType>, NoPatch> patch_;
};

template <size_t kIndex>
struct VariantTag {
  static constexpr DecodeMath kMath = kDecodeVariants[kIndex].math;
  static constexpr int kSpan = kDecodeVariants[kIndex].span;
  static constexpr bool kPatched = kDecodeVariants[kIndex].patched;
  template <ValueType kType>
  static constexpr bool kExists = kDecodeVariants[kIndex].exists_for(kType);
};

// Calls `visit` with the tag of the plan's variant. Each is a loop of its own; all else in a kernel is shared.
// `visit` must be inlined, since accumulators cannot pass through a call.
template <ValueType kType, bool kPatches = true, size_t kIndex = 0, typename Visit>
__device__ __forceinline__ void visit_variant(const DecodePlan& plan, const Visit& visit) {
  constexpr bool kLast = VariantTag<kIndex>::kSpan == kStepColumns && VariantTag<kIndex>::kPatched == kPatches;
  if constexpr (VariantTag<kIndex>::template kExists<kType>) {
    if (kLast || plan.variant == kIndex) {
      visit(VariantTag<kIndex>{});
      return;
    }
  }
  if constexpr (!kLast) visit_variant<kType, kPatches, kIndex + 1>(plan, visit);
}

}  // namespace tw::gpu
