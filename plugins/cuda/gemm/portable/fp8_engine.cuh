// The engine for FP8 activations. It multiplies each slab from zero, and then scales its sums and adds them in FP32:
// the scales may change with each slab, and FP8 tensor cores keep few bits of a long sum.
#pragma once

#include "cuda/gemm/portable/mma_engine.cuh"
#include "cuda/gemm/shared/quantized_sums.cuh"

namespace tw::gpu {

template <Tile kTile>
class Fp8Engine {
 public:
  __device__ __forceinline__ Fp8Engine(const PortableParams& p, WarpPlace<kTile> place)
      : p_(p), token_(place.token), slab_(place.first_slab(p)) {}

  template <typename Fragments, typename Meanwhile>
  __device__ __forceinline__ void multiply(Fragments& weights, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    const TokenScales<kTile.tokens> scales(p_.x_scales, token_, p_.x.rows, slab_);
    slab_ += kTile.k_warps;
    MmaEngine<kTile> engine(nullptr);
    engine.multiply(weights, in, meanwhile);
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band) {
      BandSums<kTile> part;
      engine.take(band, part);
      scales.apply(part);
      add_by_rows(part, weights.decoder(band).scales(), sums_[band]);
    }
  }

  __device__ __forceinline__ void take(int band, BandSums<kTile>& sums) const {
#pragma unroll
    for (int i = 0; i < kTile.tokens / 2; ++i) sums[i] = sums_[band][i];
  }

 private:
  const PortableParams& p_;
  int token_;
  int slab_;
  BandSums<kTile> sums_[kTile.bands] = {};
};

}  // namespace tw::gpu
