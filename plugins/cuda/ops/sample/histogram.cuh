// A block's histogram of counts and weights, and the search for the bin at which their running sums reach a target.
#pragma once

#include "cuda/ops/sample/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

inline constexpr int kSampleWarps = kSampleThreads / kWarpThreads;

__device__ __forceinline__ void add_atomically(uint64_t& sum, uint64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&sum), value);
}

// By a whole block.
template <typename AnyHistogram>
__device__ __forceinline__ void clear(AnyHistogram& histogram) {
  auto* words = reinterpret_cast<Words4*>(&histogram);
#pragma unroll
  for (size_t i = 0; i < sizeof histogram / sizeof(Words4); i += kSampleThreads) words[i + thread_index()] = {};
}

// In shared memory, which has no 64-bit addition. A weight's halves lie apart, so that the low ones use every bank.
struct alignas(16) BlockHistogram {
  uint32_t counts[kBins];
  uint32_t low[kBins];
  uint32_t high[kBins];

  // Adds the weights that are not 0. All the additions start before the first carry is known.
  template <int kCount>
  __device__ __forceinline__ void add(const int (&bins)[kCount], const uint32_t (&weights)[kCount]) {
    uint32_t before[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) before[i] = weights[i] != 0 ? atomicAdd(&low[bins[i]], weights[i]) : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (before[i] > ~weights[i]) atomicAdd(&high[bins[i]], 1U);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Tally at(int bin) const {
    return {counts[bin], uint64_t{high[bin]} << 32 | low[bin]};
  }
};

// `block_reduce`, any number of times in a kernel.
template <typename Combine>
__device__ __forceinline__ uint64_t over_block(uint64_t value, const Combine& combine) {
  __syncthreads();
  return block_reduce(value, combine);
}
__device__ __forceinline__ uint64_t block_total(uint64_t value) {
  return over_block(value, [](uint64_t a, uint64_t b) { return a + b; });
}
__device__ __forceinline__ uint64_t block_largest(uint64_t value) {
  return over_block(value, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
}

struct FoundBin {
  int32_t bin;  // kBins if the target is never reached.
  Tally before;
  Tally through;
};

// Made and used by a whole block. Each thread holds a few neighbouring bins, and the sum of all before them.
class RunningSums {
 public:
  template <typename AnyHistogram>
  __device__ __forceinline__ explicit RunningSums(const AnyHistogram& histogram) {
    __shared__ Tally warps[kSampleWarps];
    Tally own{};
#pragma unroll
    for (int i = 0; i < kThreadBins; ++i) {
      bins_[i] = histogram.at(thread_index() * kThreadBins + i);
      own = own + bins_[i];
    }
    const Tally in_warp = scan<kWarpThreads>(own);
    __syncthreads();
    if (lane_index() == kWarpThreads - 1) warps[thread_index() / kWarpThreads] = in_warp;
    __syncthreads();
    const Tally of_warps = scan<kSampleWarps>(warps[lane_index() % kSampleWarps]);
    const int warp = thread_index() / kWarpThreads;
    const Tally earlier = from_lane(of_warps, warp - 1);
    before_ = Tally{in_warp.count - own.count, in_warp.weight - own.weight} + (warp > 0 ? earlier : Tally{});
    total = from_lane(of_warps, kSampleWarps - 1);
  }

  // The first bin with which the sum of a member is at least `target`, which is above 0.
  [[nodiscard]] __device__ __forceinline__ FoundBin find(uint64_t Tally::* member, uint64_t target) const {
    __shared__ FoundBin found;
    if (total.*member < target) return {kBins, total, total};
    __syncthreads();
    Tally before = before_;
#pragma unroll
    for (int i = 0; i < kThreadBins; ++i) {
      const Tally through = before + bins_[i];
      if (before.*member < target && through.*member >= target)
        found = {thread_index() * kThreadBins + i, before, through};
      before = through;
    }
    __syncthreads();
    return found;
  }

  Tally total;

 private:
  static constexpr int kThreadBins = kBins / kSampleThreads;

  // Counts fit 32 bits, which saves a shuffle.
  __device__ __forceinline__ static Tally from_lane(Tally value, int lane) {
    return {__shfl_sync(kWholeWarp, static_cast<uint32_t>(value.count), lane),
            __shfl_sync(kWholeWarp, value.weight, lane)};
  }

  // The sum up to and with each lane's own, in the first `kLanes`.
  template <int kLanes>
  __device__ __forceinline__ static Tally scan(Tally value) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const Tally earlier = from_lane(value, lane_index() - distance);
      if (lane_index() >= distance) value = value + earlier;
    }
    return value;
  }

  Tally bins_[kThreadBins];
  Tally before_;
};

}  // namespace tw::gpu
