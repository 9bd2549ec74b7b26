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
    if (work.lone.exists()) {
      words_ = work.lone.expert(work.lone.id(lane_index()));
    } else {
      request();
    }
    advance();
  }

  [[nodiscard]] __device__ __forceinline__ bool has_tile() const { return entry_.tokens.count != 0; }
  [[nodiscard]] __device__ __forceinline__ TileIndex tile() const {
    return work_.list.cut.tile(entry_, work_.row_units.remainder(unit(round_ - 1)), work_.row_units);
  }
  // The same with its rows of x, where `tile` has those of y.
  [[nodiscard]] __device__ __forceinline__ TileIndex x_tile() const {
    TileIndex own = tile();
    if (work_.lone.reads_x) own.own.first = 0;
    return own;
  }
  // Whether no other tile reads these weights.
  [[nodiscard]] __device__ __forceinline__ bool is_alone() const {
    return entry_.tokens.count <= work_.list.cut.tokens;
  }

  __device__ __forceinline__ void advance() {
    if (work_.lone.exists()) {
      take_choice();
      return;
    }
    entry_ = {word(0), {word(1), word(2)}, word(3)};
    ++round_;
    request();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int word(int lane) const { return __shfl_sync(kWholeWarp, words_, lane); }

  // Passes over the choices that add nothing.
  __device__ __forceinline__ void take_choice() {
    do {
      const int choice = work_.row_units.quotient(unit(round_++));
      entry_ = {word(choice), {choice, choice < work_.lone.choices ? 1 : 0}};
    } while (has_tile() && entry_.expert < 0);
  }

  // Every other round runs backwards, so that no block always gets the widest tile of a round.
  [[nodiscard]] __device__ __forceinline__ static int unit(int round) {
    return static_cast<int>(round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x));
  }

  // An entry is loaded a tile ahead, a word in each lane. L1 might still hold an earlier run's list.
  __device__ __forceinline__ void request() {
    const int index = work_.row_units.quotient(unit(round_));
    const auto* words = reinterpret_cast<const int32_t*>(work_.list.entries + index);
    words_ = index < work_.list.capacity ? __ldcg(words + lane_index() % 4) : 0;
  }

  const GroupedWork& work_;
  ListEntry entry_;
  int32_t words_ = 0;  // Of the next entry, or a single token's experts.
  int round_ = 0;
};
static_assert(WorkSource<ListedTiles, GroupedWork>);

}  // namespace tw::gpu
