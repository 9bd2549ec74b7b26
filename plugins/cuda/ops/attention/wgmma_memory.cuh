// The warps of Hopper's attention kernels, and the shared memory through which they work together.
#pragma once

#include "cuda/copy/pipeline.cuh"
#include "cuda/ops/attention/loaders.cuh"

namespace tw::gpu {

inline constexpr int kGroupThreads = 4 * kWarpThreads;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kWgmmaThreads = (kConsumerWarps + kLoadingWarps) * kWarpThreads;
inline constexpr int kSwizzleBytes = 1024;  // Tiles start at multiples of this.
inline constexpr int kProducerBarrier = 3;  // The last of its own. Consumers number theirs from the next on.

inline constexpr int kPagingWarps = 2;

// The producer's warps that load queries, and those that load keys.
__device__ __forceinline__ int warps_for_a_job(const AttentionParams& p) {
  return p.uses_tma ? kPagingWarps : kLoadingWarps;
}

// A `Shape` has kRows, kKeys, kKeyColumns, kValueColumns, kQueryStages, kSpareBytes for the consumers, and kType.
template <typename Shape>
struct WgmmaMemory {
  using Queries = PanelTile<Shape::kRows, Shape::kKeyColumns>;
  using Stage = PanelTile<Shape::kKeys, Shape::kKeyColumns>;
  static constexpr int kSpareOffset = kSwizzleBytes + Shape::kQueryStages * Queries::kBytes;
  static constexpr int kFixedBytes = kSpareOffset + Shape::kSpareBytes;
  static constexpr int kPieces = 4;  // One more than there are stages of queries, at least.

  struct Common {
    Pipeline keys;
    Pipeline queries;  // A full stage also says that its piece may be read.
    Pipeline spare;    // One stage, from the first consumer warpgroup to the second.
    Dealer<false> dealer;
    Piece pieces[kPieces];
  };
  static_assert(sizeof(Common) <= kSwizzleBytes && kFixedBytes % kSwizzleBytes == 0);

  uint8_t* memory;

  [[nodiscard]] __device__ __forceinline__ Common& common() const { return *reinterpret_cast<Common*>(memory); }
  [[nodiscard]] __device__ __forceinline__ Piece& piece(int number) const {
    return common().pieces[number & (kPieces - 1)];
  }
  [[nodiscard]] __device__ __forceinline__ Queries queries(int stage) const {
    return {reinterpret_cast<uint16_t*>(memory + kSwizzleBytes + stage * Queries::kBytes)};
  }
  // From one of its groups of keys on.
  [[nodiscard]] __device__ __forceinline__ Stage stage(int index, int group = 0) const {
    return {reinterpret_cast<uint16_t*>(memory + kFixedBytes + index * Stage::kBytes +
                                        group * kWarpKeys * Stage::Panel::kRowBytes)};
  }

  __device__ __forceinline__ static RingPosition query_position(int number) {
    return {number % Shape::kQueryStages, static_cast<uint32_t>(number / Shape::kQueryStages) & 1};
  }

  // By all threads, as the kernel starts.
  __device__ __forceinline__ void set_up(const AttentionParams& p) const {
    if (thread_index() == 0) {
      common().keys.init(kConsumerWarps, warps_for_a_job(p) * kWarpThreads);
      common().queries.init(kConsumerWarps, 2 * warps_for_a_job(p) * kWarpThreads);
      if (Shape::kSpareBytes > 0) common().spare.init(kConsumerWarps / 2, kGroupThreads);
      Mbarrier::publish();
    }
    __syncthreads();
    wait_for_predecessor();
    admit_successor();
  }
};

}  // namespace tw::gpu
