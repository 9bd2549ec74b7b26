// Sums and searches over a batch's sequences. On a GPU a whole warp calls these, and its lanes take 32 sequences at a
// time. On the host there is one lane.
#pragma once

#include <cstdint>

#include "common/util/portable.h"
#ifdef __CUDACC__
#include "cuda/ptx/warp.cuh"
#endif

namespace tw::gpu {

struct Lanes {
#ifdef __CUDA_ARCH__
  static constexpr int kCount = kWarpThreads;

  __device__ __forceinline__ static int own() { return lane_index(); }
  // For a condition that all lanes share. Unless ptxas knows that, it compiles a whole kernel as divergent.
  __device__ __forceinline__ static bool agree(bool condition) { return in_any_lane(condition); }
  // -1 if there is none.
  __device__ __forceinline__ static int first_with(bool condition) {
    return __ffs(static_cast<int>(lanes_where(condition))) - 1;
  }
  __device__ __forceinline__ static uint32_t of_last(uint32_t value) {
    return __shfl_sync(kWholeWarp, value, kCount - 1);
  }
  __device__ __forceinline__ static void meet() { __syncwarp(); }
  template <typename T>
  __device__ __forceinline__ static T sum(T value) {
    return warp_reduce(value, [](T a, T b) { return a + b; });
  }
  template <typename T>
  __device__ __forceinline__ static T maximum(T value) {
    return warp_reduce(value, [](T a, T b) { return a < b ? b : a; });
  }
  // With the lane's own value.
  __device__ __forceinline__ static uint32_t prefix_sum(uint32_t value) {
#pragma unroll
    for (int distance = 1; distance < kCount; distance *= 2) {
      const uint32_t before = __shfl_up_sync(kWholeWarp, value, distance);
      value += own() >= distance ? before : 0;
    }
    return value;
  }
#else
  static constexpr int kCount = 1;

  static int own() { return 0; }
  static bool agree(bool condition) { return condition; }
  static int first_with(bool condition) { return condition ? 0 : -1; }
  static uint32_t of_last(uint32_t value) { return value; }
  static void meet() {}
  static auto sum(auto value) { return value; }
  static auto maximum(auto value) { return value; }
  static uint32_t prefix_sum(uint32_t value) { return value; }
#endif
};

// A sequence, and where it starts on a line along which they all lie end to end.
struct SequenceCursor {
  int sequence;
  uint32_t start;
};

// Finds the sequence that holds `position`, from the cursor on, if there is one. `measure(sequence)`
// gives an extent, and `own` is this lane's first. The lane that has the sequence calls `found(extent, its cursor)`, so
// nothing is worked out twice: a block can load no key until this is done.
template <typename Extent, typename Measure, typename Size, typename Found>
TW_HOST_DEVICE void find_sequence(int sequences, SequenceCursor cursor, uint32_t position, Extent own,
                                  const Measure& measure, const Size& size_of, const Found& found) {
  TW_NO_UNROLL
  for (;;) {
    const uint32_t size = size_of(own);
    const uint32_t start = cursor.start + Lanes::prefix_sum(size) - size;
    const int lane = Lanes::first_with(position - start < size);
    Lanes::meet();
    if (lane == Lanes::own()) found(own, SequenceCursor{cursor.sequence + lane, start});
    Lanes::meet();
    if (lane >= 0) return;
    cursor = {cursor.sequence + Lanes::kCount, Lanes::of_last(start + size)};
    if (Lanes::agree(cursor.sequence >= sequences)) return;
    own = measure(cursor.sequence + Lanes::own());
    Lanes::meet();  // Else ptxas takes the whole loop for divergent.
  }
}

}  // namespace tw::gpu
