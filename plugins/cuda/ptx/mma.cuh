// A warp's MMA: D[16, 8] += A[16, 16] x B[8, 16]^T. For INT8 and FP8, K is 32.
#pragma once

#include "common/util/value_types.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

#define TW_SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define TW_MMA(k, type)                                                 \
  asm volatile("mma.sync.aligned.m16n8" k ".row.col.f32." type "." type \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "    \
               "{%0, %1, %2, %3};"                                      \
               : TW_SUMS                                                \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

__device__ __forceinline__ void mma_k8(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : TW_SUMS
               : "r"(a0), "r"(a1), "r"(b));
}

template <ComputeType kType>
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kType == ComputeType::kFp8) {
    TW_MMA("k32", "e4m3");
  } else if constexpr (kType == ComputeType::kBf16) {
    TW_MMA("k16", "bf16");
  } else if constexpr (kHas<Feature::kWideMma>) {
    TW_MMA("k16", "f16");
  } else {
    mma_k8(d, a[0], a[1], b0);
    mma_k8(d, a[2], a[3], b1);
  }
}

__device__ __forceinline__ void mma_m8(int32_t* d, uint32_t a, uint32_t b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(d[0]), "+r"(d[1])
               : "r"(a), "r"(b));
}

template <ComputeType kType>
__device__ __forceinline__ void mma(int32_t (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kHas<Feature::kWideMma>) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) mma_m8(d + i % 2 * 2, a[i], i < 2 ? b0 : b1);
  }
}

#undef TW_MMA
#undef TW_SUMS

}  // namespace tw::gpu
