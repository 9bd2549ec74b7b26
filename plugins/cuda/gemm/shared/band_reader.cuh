// Gives a warp its weights as MMA A fragments, one step of K at a time. It runs the weight type's decoder, and adds the
// Ortho stream's entries if the decoder takes them.
#pragma once

#include "cuda/gemm/ortho/patch.cuh"

namespace tw::gpu {

// `kPatchBytes` are those of a Patch's own scratch. With `kPatchesAtOnce` it takes the registers of a whole slab.
template <ComputeType kType, BandDecoder Decoder, int kPatchBytes = 0, bool kPatchesAtOnce = false>
class BandReader {
 public:
  using Units = UnitsByRow<Decoder::kScalesRows, kType>;

  // `band` counts within the slab.
  __device__ __forceinline__ BandReader(const DecodePlan& plan, const Correction& correction, const Units& units,
                                        int band, uint8_t* patch_scratch = nullptr)
      : patch_(correction, units, band, patch_scratch), decoder_(plan, band, units) {}

  [[nodiscard]] __device__ __forceinline__ const Decoder& decoder() const { return decoder_; }

  // Only the parameters are read through `slab`, so the codes may lie elsewhere. A patch may overwrite them.
  __device__ __forceinline__ void open(uint8_t* band_codes, const uint8_t* slab, const uint32_t* cell) {
    decoder_.load_codes(band_codes);
    patch_.open(band_codes, cell);
    decoder_.load_params(slab);  // Later it would wait behind a patch's loads.
  }

  // For each of the `slab_steps` in turn.
  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    if constexpr (Decoder::kPatched) {
      if (step % kPatchSteps == 0) prepare(step);
      take(step, a);
    } else {
      decoder_.decode(step, a);
    }
  }

  // A patched `decode` in two parts: this for the steps that are patched together, from `first` on, and then each's.
  __device__ __forceinline__ void prepare(int first) {
    if constexpr (kInt8) {
#pragma unroll
      for (int i = 0; i < kPatchSteps; ++i) decoder_.decode(first + i, prepared_[i]);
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
      decoder_.decode(step, a);
    }
  }

 private:
  static constexpr bool kInt8 = kType == ComputeType::kInt8;
  using PatchType = std::conditional_t<Decoder::kPatched, Patch<kType, Units, kPatchBytes>, NoPatch>;
  static constexpr int kPatchSteps = kPatchesAtOnce && !kInt8 ? slab_steps(kType) : PatchType::kRoundSteps;

  PatchType patch_;
  Decoder decoder_;
  uint32_t prepared_[kPatchSteps][4];
};

}  // namespace tw::gpu
