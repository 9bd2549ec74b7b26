// Keeps memory busy while an overlapped block waits for the preceding kernel, by asking L2 for weights that will be
// read soon. Requests keep the pace of the memory bus and stop with the wait, so nothing urgent queues behind them.
#pragma once

#include "cuda/gemm/hopper/sources.cuh"

namespace tw::gpu {

// By the loader of weights, all of whose lanes agree.
class IdleFetcher {
 public:
  __device__ __forceinline__ IdleFetcher(const WgmmaParams& p, Mbarrier& waited) : p_(p), waited_(waited) {}

  // `source` stands behind the early slabs.
  template <typename Source>
  __device__ __forceinline__ void run(const Source& source, int slabs) {
    const IdleFetch& idle = p_.idle;
#pragma unroll 1
    for (int slab = p_.early_slabs; slab < min_of(idle.own_end, slabs); slab += p_.schedule.k_groups()) {
      if (!is_idle_for(idle.stage_clocks)) return;
      if (elect_one()) source.prefetch(p_, slab - p_.early_slabs, min_of(p_.schedule.k_groups(), slabs - slab));
    }
#pragma unroll 1
    for (; number_ < idle.wanted_pieces && is_idle_for(idle.piece_clocks); number_ += blocks()) fetch_piece();
  }

  // After the block's last request. Memory would stand idle while those stages are multiplied.
  __device__ __forceinline__ void finish() {
    constexpr int kLastPieces = 4;
#pragma unroll 1
    for (int i = 0; i < kLastPieces && number_ < p_.idle.wanted_pieces; ++i, number_ += blocks()) fetch_piece();
  }

 private:
  __device__ __forceinline__ static int blocks() { return static_cast<int>(gridDim.x * gridDim.y); }

  [[nodiscard]] __device__ __forceinline__ bool is_idle_for(int clocks) const {
    const auto start = static_cast<uint32_t>(clock());
    bool has_waited = false;
    do {
      has_waited = in_any_lane(waited_.has_passed(0));
    } while (!has_waited && in_all_lanes(static_cast<int>(static_cast<uint32_t>(clock()) - start) < clocks));
    return !has_waited;
  }

  // Steps of the golden ratio spread any number of pieces evenly. So every block of the next product gains alike, and
  // finds misses among its hits that keep memory busy.
  __device__ __forceinline__ void fetch_piece() const {
    constexpr uint32_t kGoldenRatio = 0x9E3779B9;
    const uint64_t piece = __umulhi(number_ * kGoldenRatio, p_.idle.next_pieces);
    if (elect_one()) BulkAtom::prefetch(p_.idle.next + piece * IdleFetch::kPieceBytes, IdleFetch::kPieceBytes);
  }

  const WgmmaParams& p_;
  Mbarrier& waited_;
  int number_ = static_cast<int>(blockIdx.y * gridDim.x + blockIdx.x);
};

}  // namespace tw::gpu
