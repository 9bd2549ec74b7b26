// Indices, shuffles and reductions within a warp or a block, and the other primitives that every architecture has.
#pragma once

#include <cstdint>

#include "common/util/target.h"

namespace tw::gpu {

inline constexpr int kWarpThreads = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Tells the compiler that the whole warp agrees on a value. It then keeps it in a uniform register, and does not work
// it out again inside a loop.
template <typename T>
__device__ __forceinline__ T warp_uniform(T value) {
  return __shfl_sync(kWholeWarp, value, 0);
}
// The same for an address in shared memory, which ptxas would else build anew from a slow special register.
template <typename T>
__device__ __forceinline__ T* uniform_shared(T* pointer) {
  return static_cast<T*>(__cvta_shared_to_generic(warp_uniform(shared_address(pointer))));
}
__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int warp_index() { return warp_uniform(static_cast<int>(threadIdx.x / kWarpThreads)); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }
__device__ __forceinline__ int batch_index() { return static_cast<int>(blockIdx.z); }

// Unlike `__byte_perm`, it spends no instruction on masking a selector that is not a constant.
__device__ __forceinline__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// Makes a thread keep a value in a register. ptxas would rather work it out again in every pass of a loop.
template <typename T>
__device__ __forceinline__ T kept(T value) {
  return __shfl_xor_sync(kWholeWarp, value, 0);
}

// The lane's index, for code that seldom runs. ptxas would else work out what follows from it before the main loop, and
// hold that in registers.
__device__ __forceinline__ int fresh_lane() { return kept(lane_index()); }

// A bit for each lane.
__device__ __forceinline__ uint32_t lanes_where(bool condition) {
  return __ballot_sync(kWholeWarp, static_cast<int>(condition));
}
__device__ __forceinline__ bool in_any_lane(bool condition) {
  return __any_sync(kWholeWarp, static_cast<int>(condition)) != 0;
}
__device__ __forceinline__ bool in_all_lanes(bool condition) {
  return __all_sync(kWholeWarp, static_cast<int>(condition)) != 0;
}

// Over each `kLanes` neighbouring lanes, all of which get the result.
template <int kLanes = kWarpThreads, typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, const Combine& combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

template <int kLanes = kWarpThreads>
__device__ __forceinline__ float warp_sum(float value) {
  return warp_reduce<kLanes>(value, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ uint32_t warp_max(uint32_t value) {
  if constexpr (kHas<Feature::kWarpReduce>) {
    asm volatile("redux.sync.max.u32 %0, %0, 0xFFFFFFFF;" : "+r"(value));
    return value;
  } else {
    return warp_reduce(value, [](uint32_t a, uint32_t b) { return max(a, b); });
  }
}

// Transposes the 4 x 4 words of each four neighbouring lanes.
__device__ __forceinline__ void transpose_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int distance = 1 + i / 2;
    const int low = i % 2 * (3 - distance);
    const bool is_upper = (lane_index() & distance) != 0;
    const uint32_t other = __shfl_xor_sync(kWholeWarp, is_upper ? words[low] : words[low + distance], distance);
    words[low] = is_upper ? other : words[low];
    words[low + distance] = is_upper ? words[low + distance] : other;
  }
}

// The same as `warp_reduce` over a block of whole warps, once in a kernel. A value of 0 must change no result.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, const Combine& combine) {
  __shared__ T warps[kWarpThreads];
  value = warp_reduce(value, combine);
  if (lane_index() == 0) warps[thread_index() / kWarpThreads] = value;
  __syncthreads();
  return warp_reduce(lane_index() * kWarpThreads < static_cast<int>(blockDim.x) ? warps[lane_index()] : T{}, combine);
}

__device__ __forceinline__ float block_sum(float value) {
  return block_reduce(value, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A hardware barrier for some of a block's warps.
struct NamedBarrier {
  int id;
  int threads;

  __device__ __forceinline__ void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
  __device__ __forceinline__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
};

// Returns once the preceding kernel has ended and its writes are visible; at once in a launch that does not overlap.
// Older architectures' code cannot wait, so it must never be launched to overlap.
__device__ __forceinline__ void wait_for_predecessor() {
  if constexpr (kHas<Feature::kDependentLaunch>) asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Lets an overlapping successor start. It must follow the wait: else the successor could fetch weights that the
// kernel before this one is still writing.
__device__ __forceinline__ void admit_successor() {
  if constexpr (kHas<Feature::kDependentLaunch>) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

}  // namespace tw::gpu
