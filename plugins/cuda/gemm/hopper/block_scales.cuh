// The scales of an FP8 x that has one for each slab. They travel in the pipeline stages, behind the weights. TMA would
// need them in one layout, so the warp that loads x copies them singly, with cp.async.
#pragma once

#include "cuda/copy/transfer.cuh"
#include "cuda/gemm/hopper/shared.cuh"

namespace tw::gpu {

// Where a token's scale lies among a slab's. The four that a thread needs for two chunks are neighbours.
__device__ __forceinline__ int scale_slot(int token) {
  return (token & -16) | (token & 6) << 1 | (token & 8) >> 2 | (token & 1);
}

// If so, each lane of that warp arrives at every stage.
template <WgmmaTile kTile>
__device__ __forceinline__ bool copies_scales(const WgmmaParams& p) {
  return kTile.is_fp8() && p.x_scales.by_blocks;
}

template <WgmmaTile kTile>
class ScaleSource {
 public:
  __device__ __forceinline__ ScaleSource(const WgmmaParams& p, TileIndex tile, int slab) {
    const int token = tile.tokens * kTile.tokens + lane_index();
    tokens_ = min_of(p.correction.tokens - token, kTile.tokens - lane_index());
    next_ = p.x_scales.address(batch_index(), token, slab);
  }

  // By the whole warp.
  __device__ __forceinline__ void load(const WgmmaParams& p, int slabs, float* to, Mbarrier& full) {
    if (!copies_scales<kTile>(p)) return;
    to += scale_slot(lane_index());
#pragma unroll 1
    for (; slabs > 0; --slabs, to += kTile.tokens, next_ += p.x_scales.column.column_stride) {
      const float* from = next_;
#pragma unroll
      for (int i = 0; i < kTile.tokens; i += kWarpThreads, from += kWarpThreads * p.x_scales.column.row_stride) {
        if (i < tokens_) start_word_copy(from, to + i);
      }
    }
    full.arrive_after_copies();
  }

 private:
  const float* next_;
  int tokens_;  // From this lane's first on.
};

}  // namespace tw::gpu
