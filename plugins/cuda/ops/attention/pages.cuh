// Walks through a piece's keys, a group of 16 at a time, and finds their blocks in the table.
//
// An SM's loads return in order, so one from the table waits for all the copies that were started before it. It is
// therefore made well before it is needed.
#pragma once

#include "cuda/copy/transfer.cuh"
#include "cuda/ops/attention/work.cuh"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

// Each of 16 lanes, from `first_lane` on, knows one key of a warp's group.
struct KeyGroup {
  int key;
  int block = -1;  // Stays so if the key is not loaded.
  int first_lane = 0;
};

__device__ __forceinline__ const int32_t* table_entry(const AttentionWork& work, int key) {
  return work.p.call.table_entry(work.piece.tile.sequence, work.p.call.block_size.quotient(key));
}

// Reads the table a group ahead. The next group lies `kStep` keys on.
template <int kStep>
class PageWalk {
 public:
  // From the piece's group of this number on. The upper 16 lanes may follow another group, `apart` keys later.
  __device__ __forceinline__ PageWalk(const AttentionWork& work, int group, int apart = 0) : work_(work) {
    const int lane = fresh_lane();
    next_ =
        look_up(work.piece.first_key + group * kWarpKeys + (lane & (kWarpKeys - 1)) + (lane < kWarpKeys ? 0 : apart));
  }

  __device__ __forceinline__ KeyGroup next() {
    const KeyGroup own = next_;
    next_ = look_up(own.key + kStep);
    return own;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ KeyGroup look_up(int key) const {
    return {key, work_.has_key(key) ? *table_entry(work_, key) : -1};
  }

  const AttentionWork& work_;
  KeyGroup next_{};
};

// For a pipeline of cp.async that is up to four groups deep. The table's entries travel in it too, those of two groups
// at a time, and wait in shared memory.
template <int kStep>
class PageQueue {
 public:
  struct Entries {
    int32_t at[2][kWarpThreads];
  };

  // `first_key` is the first group's.
  __device__ __forceinline__ PageQueue(const AttentionWork& work, int first_key, Entries& entries)
      : work_(work), entries_(entries) {
    const int lane = fresh_lane();
    const int key = first_key + quotient(lane, kWarpKeys) * kStep + (lane & (kWarpKeys - 1));
    int32_t blocks[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      blocks[i] = work.has_key(key + 2 * kStep * i) ? *table_entry(work, key + 2 * kStep * i) : -1;
#pragma unroll
    for (int i = 0; i < 2; ++i) entries.at[i][lane] = blocks[i];
    key_ = key - 2 * kStep;
  }

  // For each number in turn, before that group's copies are committed. The group four before must have arrived.
  __device__ __forceinline__ void open(int number) {
    if ((number & 1) != 0) return;
    int32_t& entry = entries_.at[number >> 1 & 1][lane_index()];
    key_ += 2 * kStep;
    block_ = entry;
    if (const int later = key_ + 4 * kStep; later < work_.piece.key_limit) {
      start_word_copy(table_entry(work_, later), &entry);
    } else {
      entry = -1;
    }
  }

  // The one that was opened last.
  [[nodiscard]] __device__ __forceinline__ KeyGroup group(int number) const {
    return {key_, block_, (number & 1) * kWarpKeys};
  }

 private:
  const AttentionWork& work_;
  Entries& entries_;
  int key_;
  int block_ = -1;
};

}  // namespace tw::gpu
