// A softmax in base 2, taken over some keys at a time.
#pragma once

namespace tw::gpu {

// Stands for the largest of no scores. Unlike minus infinity, it can be subtracted from itself.
inline constexpr float kNoScore = -0x1p126F;

// `exp2f` spends further instructions on subnormal results.
__device__ __forceinline__ float power_of_2(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Some columns of a row, over some of its keys. Sums and total are relative to the largest score.
template <int kColumns>
struct PartialSoftmax {
  float largest = kNoScore;
  float total = 0;
  float sums[kColumns] = {};

  template <int kCount>
  __device__ __forceinline__ static PartialSoftmax merged(const PartialSoftmax (&parts)[kCount]) {
    PartialSoftmax all;
#pragma unroll
    for (int i = 0; i < kCount; ++i) all.largest = fmaxf(all.largest, parts[i].largest);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float decay = power_of_2(parts[i].largest - all.largest);
      all.total = fmaf(decay, parts[i].total, all.total);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) all.sums[j] = fmaf(decay, parts[i].sums[j], all.sums[j]);
    }
    return all;
  }
};

}  // namespace tw::gpu
