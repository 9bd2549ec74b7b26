// What a decode's other warps do while its last one finds the first piece. None of it changes a result.
#pragma once

#include "cuda/ops/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Each line of the parameters misses the constant cache once. So the warps take those misses side by side, and not
// one after another on the way to the first copy.
template <int kWarps>
__device__ __forceinline__ void touch_parameters(const AttentionParams& p, int (&touched)[kWarps]) {
  constexpr int kLineWords = 16;
  constexpr int kWords = sizeof(p) / sizeof(int);
  const int warp = warp_index();
  if (warp == kWarps - 1) return;
  int sum = 0;
#pragma unroll
  for (int line = 0; line * kLineWords < kWords; line += kWarps - 1)
    sum ^= reinterpret_cast<const int*>(&p)[min((line + warp) * kLineWords, kWords - 1)];
  if (lane_index() == 0) touched[warp] = sum;
}

// A small table then arrives together with the lengths that say which part of it is wanted.
__device__ __forceinline__ void prefetch_table(const AttentionParams& p) {
  constexpr int kLineEntries = 32;
  const int entry = thread_index() * kLineEntries;
  if (entry < p.prefetched_entries) prefetch_to_l1(static_cast<const int32_t*>(p.call.block_table.data) + entry);
}

}  // namespace tw::gpu
