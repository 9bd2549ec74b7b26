// Sixteen rows on their way through the keys, as in FlashAttention: scores never leave a warp's registers, and the sums
// of values are kept relative to the largest score so far.
#pragma once

#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {

// Arrays are laid out as an MMA's sums: of each 8 columns a thread has two in its row `half` 0, then two in `half` 1.
template <int kHeadSize, int kKeys, ValueType kType>
class BandSoftmax {
 public:
  using Scores = float[kKeys / 2];

  // `first_row` counts within the tile.
  __device__ __forceinline__ BandSoftmax(const AttentionWork& work, int first_row)
      : work_(work), first_row_(first_row), factor_(work.score_factor()) {}

  [[nodiscard]] __device__ __forceinline__ int row(int half) const { return first_row_ + 8 * half + lane_index() / 4; }

  __device__ __forceinline__ void mask(int first_key, Scores& scores) const {
    const AttentionCall& call = work_.p.call;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int last = call.last_key(work_.tile, row(half));
      const int own = first_key + lane_index() % 4 * 2;
      const int low = call.first_key(last) - own;
      const int high = max(last, -1) - own;
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        const int key = j / 2 * 8 + j % 2;
        if (key < low || key > high) scores[index(half, j)] = -INFINITY;
      }
    }
  }

  // Turns scores into weights. The sums must `decay` before those are multiplied.
  __device__ __forceinline__ void weigh(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = scores[index(half, 0)];
#pragma unroll
      for (int j = 1; j < kKeys / 4; ++j) top = fmaxf(top, scores[index(half, j)]);
      top = fmaxf(warp_reduce<4>(top, [](float a, float b) { return fmaxf(a, b); }) * factor_, largest[half]);
      decays_[half] = power_of_2(largest[half] - top);
      largest[half] = top;
      totals_[half] *= decays_[half];
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        float& score = scores[index(half, j)];
        score = power_of_2(fmaf(score, factor_, -top));
        totals_[half] += score;
      }
    }
  }

  __device__ __forceinline__ void decay() {
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums[i] *= decays_[i / 2 % 2];
  }

  // The weights of 16 keys are, once rounded, the next MMA's A fragment.
  __device__ __forceinline__ static void round(const Scores& weights, int step, uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = pack_pair<kType>(weights[8 * step + 2 * i], weights[8 * step + 2 * i + 1]);
  }

  [[nodiscard]] __device__ __forceinline__ float total(int half) const { return warp_sum<4>(totals_[half]); }

  __device__ __forceinline__ void write() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int size = row(half) < work_.tile.rows ? work_.p.call.spec.head_size : 0;
      const RowOutput output({work_, row(half)}, largest[half], total(half), size > 0 && lane_index() % 4 == 0);
      if (output.to.vectorizable && output.to.type == kType) {
        write_octets(half, output, size);
      } else {
        write_singly(half, output, size);
      }
    }
  }

  float sums[kHeadSize / 2] = {};
  float largest[2] = {kNoScore, kNoScore};

 private:
  __device__ __forceinline__ static constexpr int index(int half, int j) { return j / 2 * 4 + 2 * half + j % 2; }

  __device__ __forceinline__ void write_octets(int half, const RowOutput& output, int size) const {
#pragma unroll
    for (int first = 0; first < kHeadSize; first += 4 * kOctet) {
      Words4 words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at = index(half, first / 4 + 2 * i);
        words.at[i] = pack_pair<kType>(sums[at] * output.factor, sums[at + 1] * output.factor);
      }
      transpose_quad(words.at);
      const int column = first + lane_index() % 4 * kOctet;
      if (column < size) store_words(static_cast<uint16_t*>(output.to.data) + column, words);
    }
  }

  // Shifting the values down keeps the loop rolled.
  __device__ __forceinline__ void write_singly(int half, const RowOutput& output, int size) const {
#pragma unroll
    for (int first = 0; first < kHeadSize; first += 4 * kOctet) {
      Octet values;
#pragma unroll
      for (int j = 0; j < kOctet; ++j) values.at[j] = sums[index(half, first / 4 + j)];
#pragma unroll 1
      for (int j = 0; j < kOctet; ++j) {
        const int column = first + j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
        if (column < size) output.store(column, values.at[0]);
        shift_in(values, 0);
      }
    }
  }

  const AttentionWork& work_;
  int first_row_;
  float factor_;
  float decays_[2] = {};
  float totals_[2] = {};  // Of this thread's keys only.
};

// The keys that some rows all attend to, and the end of those that any does.
struct KeyBounds {
  int common_first;
  int common_end;
  int end;

  __device__ __forceinline__ KeyBounds(const AttentionWork& work, int first_row, int rows) {
    const AttentionCall& call = work.p.call;
    const int last = call.last_key(work.tile, first_row + rows - 1);
    common_first = call.first_key(last);
    common_end = call.last_key(work.tile, first_row) + 1;
    end = first_row < work.tile.rows ? min_of(last + 1, work.end_key) : 0;
  }

  [[nodiscard]] __device__ __forceinline__ bool needs_mask(int first, int count) const {
    return first < common_first || first + count > common_end;
  }
};

}  // namespace tw::gpu
