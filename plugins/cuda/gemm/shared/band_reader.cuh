// A warp's band of one slab in shared memory, decoded step by step.
#pragma once

#include "cuda/gemm/ortho/patch.cuh"
#include "cuda/weight_types/int4_to_int8.cuh"

namespace tw::gpu {

// `kPatchBytes` are those of a Patch's own scratch. With `kPatchesAtOnce` it takes the registers of a whole slab.
template <ValueType kType, typename Variant, int kPatchBytes = 0, bool kPatchesAtOnce = false>
class BandReader {
 public:
  // `band` counts within the slab.
  __device__ __forceinline__ BandReader(const DecodePlan& plan, const Correction& correction,
                                        const BandUnits<kType>& units, int band, uint8_t* patch_scratch = nullptr)
      : plan_(plan),
        units_(units),
        params_(plan, band * kBandRows / 2 + lane_index() / 4),
        patch_(correction, units, band, patch_scratch) {
    if constexpr (kInt8 || Variant::kPatched) {
      params_.scales = kept(params_.scales);
      params_.zeros = kept(params_.zeros);
    }
#pragma unroll
    for (int turn = 0; turn < (kInt8 ? 2 : 0); ++turn) pieces_[turn] = kept(int8_piece_offset(lane_index(), turn));
  }

  // Only the parameters are read through `slab`, so the codes may lie elsewhere. A patch may overwrite them.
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
    load_span(0);  // Later it would wait behind a patch's loads.
  }

  // For each of the `slab_steps` in turn.
  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    if constexpr (Variant::kPatched) {
      if (step % kPatchSteps == 0) prepare(step);
      take(step, a);
    } else {
      decode_base(step, a);
    }
  }

  // A patched `decode` in two parts: this for the steps that are patched together, from `first` on, and then each's.
  __device__ __forceinline__ void prepare(int first) {
    if constexpr (kInt8) {
#pragma unroll
      for (int i = 0; i < kPatchSteps; ++i) decode_base(first + i, prepared_[i]);
      patch_.correct(first / kPatchSteps, prepared_);
    } else {
      patch_.make_addends(first / PatchType::kRoundSteps, prepared_);
    }
  }

  __device__ __forceinline__ void take(int step, uint32_t (&a)[4]) {
    if constexpr (kInt8) {
      patch_.read(step % kPatchSteps, a);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i] = prepared_[step % kPatchSteps][i];
      decode_base(step, a);
    }
  }

 private:
  static constexpr bool kInt8 = kType == ValueType::kInt8;
  struct Int8Fragment {
    Int8Codes at[BandTile::kRows];
  };

  using PatchType = std::conditional_t<Variant::kPatched, Patch<kType, kPatchBytes>, NoPatch>;
  static constexpr int kPatchSteps = kPatchesAtOnce && !kInt8 ? slab_steps(kType) : PatchType::kRoundSteps;

  __device__ __forceinline__ void decode_base(int step, uint32_t (&a)[4]) {
    if constexpr (kInt8) {
#pragma unroll
      for (int run = 2 * step; run < 2 * step + 2; ++run) {
        if (starts_later_span(run)) load_span(run);
        decoder_.decode(codes_.at[run / kPanelSteps], run % kPanelSteps, a + run % 2 * 2);
      }
    } else {
      if (starts_later_span(step)) load_span(step);
      decoder_.decode(codes_.at[step / kPanelSteps], step % kPanelSteps, a);
    }
  }

  // A run is 16 columns.
  __device__ __forceinline__ static bool starts_later_span(int run) {
    return run > 0 && run * kStepColumns % Variant::kSpan == 0;
  }
  __device__ __forceinline__ void load_span(int run) {
    const int pairs_before = (run * kStepColumns >> plan_.span_shift) * (kSlabRows / 2);
    if constexpr (kInt8) {
      decoder_.load(plan_, slab_, params_, pairs_before, units_.grids);
    } else {
      decoder_.load(plan_, slab_, params_, pairs_before);
    }
  }

  std::conditional_t<kInt8, Int8Fragment, BandCopy::Fragment> codes_;
  const DecodePlan& plan_;
  const BandUnits<kType>& units_;
  ParamOffsets params_;
  int pieces_[2] = {};
  const uint8_t* slab_ = nullptr;
  std::conditional_t<kInt8, Int8Decoder<Variant::kMath>, Decoder<kType, Variant::kMath, Variant::kPatched>> decoder_;
  PatchType patch_;
  uint32_t prepared_[kPatchSteps][4];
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
