// Applies the scales of rows and tokens to a warp's sums of codes, which are in an MMA's order.
#pragma once

#include "common/ops/row_scales.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

template <typename Sum, int kCount>
__device__ __forceinline__ void scale_by_rows(const Sum (&from)[kCount], float2 rows, float (&to)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = __fmul_rn(static_cast<float>(from[i]), i / 2 % 2 == 0 ? rows.x : rows.y);
}

template <int kCount>
__device__ __forceinline__ void add_by_rows(const float (&from)[kCount], float2 rows, float (&to)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = fmaf(from[i], i / 2 % 2 == 0 ? rows.x : rows.y, to[i]);
}

// Spread over the lanes, a tile's scales take few enough registers to be loaded before its main loop.
template <int kTokens>
class TokenScales {
 public:
  __device__ __forceinline__ TokenScales(const RowScales& scales, int first, int tokens, int block = 0) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      own_[i] = scales.at(batch_index(), min_of(first + i * kWarpThreads + lane_index(), tokens - 1), block);
  }

  __device__ __forceinline__ void apply(float (&sums)[kTokens / 2]) const {
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const int token = i / 2 * kChunkTokens + i % 2;
      const float scale =
          __shfl_sync(kWholeWarp, own_[token / kWarpThreads], token % kWarpThreads + lane_index() % 4 * 2);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float& sum = sums[i / 2 * 4 + 2 * row + i % 2];
        sum = __fmul_rn(sum, scale);  // Fused with a bias in some kernels alone, it would give them other bits.
      }
    }
  }

 private:
  static constexpr int kEach = ceil_div(kTokens, kWarpThreads);
  float own_[kEach];
};

}  // namespace tw::gpu
