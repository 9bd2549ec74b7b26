// Writes a grouped product's tile list, in a block that has a thread for each expert.
#pragma once

#include "cuda/gemm/shared/tile_list.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Gives each thread the combination of its own value and those of all threads before it, once in a kernel. A value of
// 0 must change no result.
template <typename Combine>
__device__ __forceinline__ int block_scan(int value, const Combine& combine) {
  __shared__ int warps[kWarpThreads];
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane_index() >= distance) value = combine(earlier, value);
  }
  const int warp = thread_index() / kWarpThreads;
  if (lane_index() == kWarpThreads - 1) warps[warp] = value;
  __syncthreads();
  return combine(warp_reduce(lane_index() < warp ? warps[lane_index()] : 0, combine), value);
}

// By the whole block. `tokens` are those of the expert that has this thread's number. The order of equally wide tiles
// is left to chance, since it changes no result.
__device__ __forceinline__ void write_list(const TileList& list, Range tokens) {
  __shared__ int tiles_by_steps[kMostSteps + 1];
  if (thread_index() <= kMostSteps) tiles_by_steps[thread_index()] = 0;
  __syncthreads();
  const int tiles = list.cut.tiles(tokens.count);
  const int steps = tiles != 0 ? list.cut.widest_steps(tokens.count) : 0;
  int first = tiles != 0 ? atomicAdd(&tiles_by_steps[steps], tiles) : 0;
  __syncthreads();
  int total = 0;
#pragma unroll
  for (int other = 1; other <= kMostSteps; ++other) {
    total += tiles_by_steps[other];
    first += other > steps ? tiles_by_steps[other] : 0;
  }
  for (int i = 0; i < tiles; ++i) list.entries[first + i] = {thread_index(), tokens, i};
  for (int i = total + thread_index(); i < list.capacity; i += static_cast<int>(blockDim.x)) list.entries[i] = {};
}

}  // namespace tw::gpu
