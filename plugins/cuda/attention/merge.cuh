// Joins the results of warps that had the same rows and different keys: a block's, and then a cluster's. No lock, no
// workspace and no second launch.
#pragma once

#include "cuda/attention/work.cuh"
#include "cuda/copy/layout.h"

namespace tw::gpu {

// A warp takes a row, and a lane four of its columns.
template <int kHeadSize, int kWarps>
class WarpMerge {
  // A row has its sums, then its largest score and total. The block's take the place of the first warp's sums, and have
  // the next place for those two.
  using Rows = SharedTile<float, kWarps * 16, kHeadSize + 8>;
  static constexpr int kOfWarp = kHeadSize;
  static constexpr int kOfBlock = kHeadSize + 2;
  using Part = PartialSoftmax<4>;

 public:
  // `memory` is free once every warp has arrived in `finish`.
  __device__ __forceinline__ WarpMerge(const AttentionWork& work, float* memory) : work_(work), rows_{memory} {}

  template <typename Band>
  __device__ __forceinline__ void finish(const Band& own, int warp) const {
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = own.total(half);
      if (own.row(half) >= work_.tile.rows) continue;
      auto* row = reinterpret_cast<float2*>(rows_.address({16 * warp + own.row(half), 0}));
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; i += 4)
        row[i + lane_index() % 4] = {own.sums[i + 2 * half], own.sums[i + 2 * half + 1]};
      if (lane_index() % 4 == 0) row[kOfWarp / 2] = {own.largest[half], total};
    }
    __syncthreads();
    if constexpr (kArchitecture >= 90) {
      if (work_.p.merges_in_cluster) {
        finish_in_cluster(warp);
        return;
      }
    }
    for_each_piece(warp, kWarps, [&](Coord at) TW_INLINE_LAMBDA { write(at, of_block(at)); });
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ void for_each_piece(int first_row, int step, const Visit& visit) const {
#pragma unroll 1
    for (int row = first_row; row < work_.tile.rows; row += step) {
#pragma unroll 1
      for (int column = 4 * lane_index(); column < work_.p.call.spec.head_size; column += 4 * kWarpThreads)
        visit(Coord{row, column});
    }
  }

  __device__ __forceinline__ static Part read(const float* row, int column, int scalars) {
    const float2 own = *reinterpret_cast<const float2*>(row + scalars);
    const float4 sums = *reinterpret_cast<const float4*>(row + column);
    return {own.x, own.y, {sums.x, sums.y, sums.z, sums.w}};
  }

  [[nodiscard]] __device__ __forceinline__ Part of_block(Coord at) const {
    Part parts[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      parts[warp] = read(rows_.address({16 * warp + at.row, 0}), at.column, kOfWarp);
    return Part::merged(parts);
  }

  __device__ __forceinline__ void write(Coord at, const Part& part) const {
    const RowOutput output(work_, at.row, part.largest, part.total, at.column == 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) output.store(at.column + i, part.sums[i]);
  }

  __device__ __forceinline__ void finish_in_cluster(int warp) const {
    const int blocks = work_.p.splits;
    for_each_piece(warp, kWarps, [&](Coord at) TW_INLINE_LAMBDA {
      const Part part = of_block(at);
      *reinterpret_cast<float4*>(rows_.address(at)) = bits_as<float4>(part.sums);
      if (at.column == 0) *reinterpret_cast<float2*>(rows_.address({at.row, kOfBlock})) = {part.largest, part.total};
    });
    // A whole release would wait for every store in flight.
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    meet_cluster();
    for_each_piece(warp * blocks + static_cast<int>(blockIdx.y), kWarps * blocks, [&](Coord at) TW_INLINE_LAMBDA {
      Part parts[kMostClusterSplits];
#pragma unroll
      for (int block = 0; block < kMostClusterSplits; ++block) {
        const float* row = rows_.address({at.row, 0});
        asm("mapa.u64 %0, %0, %1;" : "+l"(row) : "r"(min_of(block, blocks - 1)));
        if (block < blocks) parts[block] = read(row, at.column, kOfBlock);
      }
      write(at, Part::merged(parts));
    });
    meet_cluster();  // Others may still read this block's memory.
  }

  __device__ __forceinline__ static void meet_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

  const AttentionWork& work_;
  Rows rows_;
};

}  // namespace tw::gpu
