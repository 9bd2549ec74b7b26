// The work source of a grouped product: the blocks take the units of a tile list in turn.
#pragma once

#include "cuda/gemm/shared/grouped_work.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// All calls are made by the whole warp.
class ListedTiles {
 public:
  __device__ __forceinline__ explicit ListedTiles(const GroupedWork& work) : work_(work) {
    if (!work.list_is_ready) wait_for_predecessor();
    request();
    advance();
  }

  [[nodiscard]] __device__ __forceinline__ bool has_tile() const { return entry_.tokens.count != 0; }
  [[nodiscard]] __device__ __forceinline__ TileIndex tile() const {
    return work_.list.cut.tile(entry_, work_.row_units.remainder(unit(round_ - 1)), work_.row_units);
  }
  // Whether no other tile reads these weights.
  [[nodiscard]] __device__ __forceinline__ bool is_alone() const {
    return entry_.tokens.count <= work_.list.cut.tokens;
  }

  __device__ __forceinline__ void advance() {
    const auto word = [&](int index) { return __shfl_sync(kWholeWarp, next_, index); };
    entry_ = {word(0), {word(1), word(2)}, word(3)};
    ++round_;
    request();
  }

 private:
  // Every other round runs backwards, so that no block always gets the widest tile of a round.
  [[nodiscard]] __device__ __forceinline__ static int unit(int round) {
    return static_cast<int>(round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x));
  }

  // An entry is loaded a tile ahead, a word in each lane. L1 might still hold an earlier run's list.
  __device__ __forceinline__ void request() {
    const int index = work_.row_units.quotient(unit(round_));
    const auto* words = reinterpret_cast<const int32_t*>(work_.list.entries + index);
    next_ = index < work_.list.capacity ? __ldcg(words + lane_index() % 4) : 0;
  }

  const GroupedWork& work_;
  ListEntry entry_;
  int32_t next_ = 0;
  int round_ = 0;
};
static_assert(WorkSource<ListedTiles, GroupedWork>);

}  // namespace tw::gpu
