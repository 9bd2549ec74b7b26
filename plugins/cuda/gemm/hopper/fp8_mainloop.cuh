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

template <int kTokens>
__device__ __forceinline__ void multiply_afresh(const uint32_t (&a)[kPanelSteps][4], uint64_t x,
                                                float (&sums)[kTokens / 2]) {
  wgmma_fence();
  wgmma_afresh<ComputeType::kFp8, kTokens>(sums, a[0], x);
#pragma unroll
  for (int step = 1; step < kPanelSteps; ++step)
    wgmma<ComputeType::kFp8, kTokens>(sums, a[step], x + step * kStepColumns * 2 / 16);
  wgmma_commit();
}

// Without `kByBlocks` the tokens' scales are left to the caller.
template <bool kByBlocks, WgmmaTile kTile, typename Decoder>
__device__ __forceinline__ void multiply_fp8(SlabFeed<kTile, Decoder, false>& feed, float (&sums)[kTile.tokens / 2]) {
  // A slab's own sums for more tokens would not fit beside the tile's, so a wider tile takes turns.
  constexpr int kTokens = min_of(kTile.tokens, 128);
  static_assert(kTile.tokens % kTokens == 0);
#pragma unroll 1
  do {
    feed.open();
    uint32_t a[kPanelSteps][4];
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) feed.reader().decode(step, a[step]);
    pin(a);
    const auto taken = feed.take();
    const float2 rows = feed.reader().decoder().scales();
#pragma unroll
    for (int first = 0; first < kTile.tokens; first += kTokens) {
      float part[kTokens / 2];
      multiply_afresh<kTokens>(a, taken.x + first * kPanelColumns * 2 / 16, part);
      wgmma_wait<0>();
      pin(part);
      auto& own = *reinterpret_cast<float (*)[kTokens / 2]>(sums + first / 2);
      if constexpr (kByBlocks) {
        add_by_blocks(part, rows, feed.block_scales(taken) + first, own);
      } else {
        add_by_rows(part, rows, own);
      }
      if (first + kTokens < kTile.tokens) pin(own);
    }
    feed.release(taken);
  } while (feed.has_more());
}

}  // namespace tw::gpu
