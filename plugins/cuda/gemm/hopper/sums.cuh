// Which part of a tile a consumer warp multiplies, and how its accumulators map to weight rows and tokens.
#pragma once

#include "cuda/gemm/hopper/shared.cuh"
#include "cuda/gemm/ortho/gather.cuh"

namespace tw::gpu {

// A consumer warp's part of a tile.
struct WarpRole {
  int warp;
  int k_group;
  int band;  // In the tile.

  __device__ __forceinline__ WarpRole(const WgmmaSchedule& schedule, int warp_in_block)
      : warp(warp_in_block),
        k_group(group() & (schedule.k_groups() - 1)),
        band((group() >> schedule.k_shift) * kGroupWarps + band_in_slab()) {}

  // Also the place of its slab in a stage.
  [[nodiscard]] __device__ __forceinline__ int group() const { return quotient(warp, kGroupWarps); }
  [[nodiscard]] __device__ __forceinline__ int band_in_slab() const { return warp & (kGroupWarps - 1); }
  // Of each tile.
  [[nodiscard]] __device__ __forceinline__ int slabs(const WgmmaSchedule& schedule) const {
    return ((schedule.slabs(cluster_rank()).count - k_group - 1) >> schedule.k_shift) + 1;
  }
  [[nodiscard]] __device__ __forceinline__ BoundsPlace bounds_place(const WgmmaParams& p, TileIndex tile) const {
    return {p.row_bounds + tile.expert * (p.expert_bytes >> 2), tile.rows * p.schedule.row_blocks * kGroupWarps + band,
            p.row_blocks};
  }
  template <WgmmaTile kTile>
  [[nodiscard]] __device__ __forceinline__ BandWork work(const WgmmaParams& p, TileIndex tile) const {
    const Range range = p.schedule.slabs(cluster_rank());
    return {bounds_place(p, tile), tile.first_token(kTile.tokens), range.first + k_group, p.schedule.k_groups(),
            range.first + range.count};
  }
};

// A thread has the MMA's rows r and r + 8. A packed weight makes them neighbours; a dense one's stay apart.
template <WgmmaTile kTile>
struct Accumulators {
  float sums[kTile.tokens / 2];

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int index) const {
    const float* own = sums + 4 * index;
    if constexpr (!kTile.is_dense()) return chunk_from_mma(own);
    const PairExchange exchange(lane_index());
    ChunkSums pairs;
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      const float low = own[token];
      const float high = own[2 + token];
      const float first = __shfl_sync(kWholeWarp, exchange.sends_high_first ? high : low, exchange.source(0));
      const float second = __shfl_sync(kWholeWarp, exchange.sends_high_first ? low : high, exchange.source(1));
      pairs.at[2 * token] = exchange.gets_odd_first ? second : first;
      pairs.at[2 * token + 1] = exchange.gets_odd_first ? first : second;
    }
    return pairs;
  }

  // Drops the first half of the tokens, so that one loop can take both halves in turn.
  __device__ __forceinline__ void advance_half() {
    constexpr int kHalf = kTile.tokens / 4;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      sums[i] = sums[kHalf + i];
      sums[kHalf + i] = 0;
    }
  }
};

}  // namespace tw::gpu
