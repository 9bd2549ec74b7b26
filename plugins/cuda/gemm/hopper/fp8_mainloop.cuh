// The main loop of the Hopper GEMM for FP8 activations. FP8 tensor cores keep few bits of a long sum, and the scales
// may change with each slab. So every slab is multiplied from zero, and its sums are then scaled and added in FP32.
// Meanwhile the tensor cores serve the block's other warpgroups.
#pragma once

#include "cuda/gemm/hopper/feed.cuh"
#include "cuda/gemm/shared/quantized_sums.cuh"

namespace tw::gpu {

// `tokens` are this thread's scales, as block_scales.cuh lays them out.
template <int kCount>
__device__ __forceinline__ void add_by_blocks(const float (&from)[kCount], float2 rows, const float* tokens,
                                              float (&to)[kCount]) {
#pragma unroll
  for (int first = 0; first < kCount; first += 8) {
    const float4 loaded = *reinterpret_cast<const float4*>(tokens + 2 * first);
    const float own[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float scale = __fmul_rn(own[i / 4 * 2 + i % 2], i / 2 % 2 == 0 ? rows.x : rows.y);
      to[first + i] = fmaf(from[first + i], scale, to[first + i]);
    }
  }
}

// Without `kByBlocks` the tokens' scales are left to the caller.
template <bool kByBlocks, WgmmaTile kTile, typename Decoder>
__device__ __forceinline__ void multiply_fp8(SlabFeed<kTile, Decoder, false>& feed, float (&sums)[kTile.tokens / 2]) {
#pragma unroll 1
  do {
    feed.open();
    uint32_t a[kPanelSteps][4];
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) feed.reader().decode(step, a[step]);
    pin(a);
    const auto taken = feed.take();
    float part[kTile.tokens / 2];
    wgmma_fence();
    wgmma_afresh<ComputeType::kFp8, kTile.tokens>(part, a[0], taken.x);
#pragma unroll
    for (int step = 1; step < kPanelSteps; ++step)
      wgmma<ComputeType::kFp8, kTile.tokens>(part, a[step], taken.x + step * kStepColumns * 2 / 16);
    wgmma_commit();
    const float2 rows = feed.reader().decoder().scales();
    wgmma_wait<0>();
    pin(part);
    if constexpr (kByBlocks) {
      add_by_blocks(part, rows, feed.block_scales(taken), sums);
    } else {
      add_by_rows(part, rows, sums);
    }
    feed.release(taken);
  } while (feed.has_more());
}

}  // namespace tw::gpu
