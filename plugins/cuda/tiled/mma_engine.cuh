// The tuned family below sm_90: decoded weights go from registers straight into mma.sync, as its A.
#pragma once

#include "cuda/copy/matrix_copy.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/tiled/engine.cuh"

namespace tw::gpu {

template <Tile kTile, FloatType kType>
class MmaEngine {
 public:
  __device__ __forceinline__ explicit MmaEngine(uint8_t* /*scratch*/) {}

  template <typename Variant>
  __device__ __forceinline__ void multiply(const TiledParams& p, const WarpOperands<kTile>& in) {
    decode_steps<kTile, kType, Variant>(p.decode, in, [&](int column, const auto& a) TW_INLINE_LAMBDA {
#pragma unroll
      for (int chunk = 0; chunk < kTile.token_chunks(); ++chunk) {
        uint32_t b[4];
        MatrixCopy<FragmentB>::load(in.x, {chunk * kChunkTokens, column}, b);
#pragma unroll
        for (int step = 0; step < 2; ++step) {
#pragma unroll
          for (int band = 0; band < kTile.bands; ++band)
            mma<kType>(sums_[band][chunk], a[band][step], b[2 * step], b[2 * step + 1]);
        }
      }
    });
  }

  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int band, int index) const {
    return chunk_from_mma(sums_[band][index]);
  }

 private:
  float sums_[kTile.bands][kTile.token_chunks()][4] = {};
};

}  // namespace tw::gpu
