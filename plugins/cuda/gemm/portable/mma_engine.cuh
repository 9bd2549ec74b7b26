// The engine of the tuned family without wgmma. Decoded weights stay in registers, as the A operand of mma.sync.
#pragma once

#include "cuda/gemm/portable/engine.cuh"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

template <Tile kTile>
class MmaEngine {
 public:
  __device__ __forceinline__ explicit MmaEngine(uint8_t* /*scratch*/) {}

  template <typename Fragments, typename Meanwhile>
  __device__ __forceinline__ void multiply(Fragments& weights, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    weights.open(in);
    uint32_t b[4];
#pragma unroll
    for (int step = 0; step < kTile.columns() / kStepColumns; ++step) {
      uint32_t a[kTile.bands][4];
#pragma unroll
      for (int band = 0; band < kTile.bands; ++band) weights.load(band, step, a[band]);
#pragma unroll
      for (int chunk = 0; chunk < kTile.token_chunks(); ++chunk) {
        const int half = (kWide ? chunk : step) % 2;
        if (half == 0) MatrixCopy<Tokens>::load(in.x, {chunk * kChunkTokens, step * kStepColumns}, b);
#pragma unroll
        for (int band = 0; band < kTile.bands; ++band)
          mma<kTile.compute>(sums_[band][chunk], a[band], b[2 * half], b[2 * half + 1]);
      }
      meanwhile(step);
    }
  }

  __device__ __forceinline__ void take(int band, BandSums<kTile>& sums) const {
#pragma unroll
    for (int i = 0; i < kTile.tokens / 2; ++i) sums[i] = sums_[band][i / 4][i % 4];
  }

 private:
  // One load serves two chunks where it can. For two steps, ptxas would keep every chunk's in registers at once.
  static constexpr bool kWide = kTile.token_chunks() > 1;
  using Tokens = std::conditional_t<kWide, FragmentWideB, FragmentB>;

  Sum<kTile.compute> sums_[kTile.bands][kTile.token_chunks()][4] = {};
};

}  // namespace tw::gpu
