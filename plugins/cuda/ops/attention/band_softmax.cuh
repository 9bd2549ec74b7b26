// FlashAttention's online softmax for one warp and 16 rows, which all the tensor-core attention kernels share. Scores
// stay in registers. The weighted sums of values are kept relative to the largest score so far, and are scaled down
// whenever a larger one comes.
#pragma once

#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {

// Arrays are laid out as an MMA's sums: of each 8 columns a thread has two in its row `half` 0, then two in `half` 1.
template <int kHeadSize, int kKeys, ComputeType kType>
class BandSoftmax {
 public:
  using Scores = float[kKeys / 2];
  static constexpr int kParkedFloats = 4 + kHeadSize / 2;

  // `first_row` counts within the tile.
  __device__ __forceinline__ BandSoftmax(const AttentionWork& work, int first_row)
      : work_(work), first_row_(first_row), variant_(work.variant()) {}

  [[nodiscard]] __device__ __forceinline__ int row(int half) const { return first_row_ + 8 * half + lane_index() / 4; }

  __device__ __forceinline__ void mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // The shuffle stops ptxas from working the range out before the main loop, and holding it in registers.
      const KeyRange keys = work_.keys_of(kept(row(half)));
      const int own = first_key + lane_index() % 4 * 2;
      const int low = keys.first - own;
      const int high = max(keys.last, -1) - own;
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
      top = variant_.score(warp_reduce<4>(top, [](float a, float b) { return fmaxf(a, b); }), -kHeadroom);
      // Rounded down, a huge score would let its own weight overflow.
      if constexpr (kHeadroom != 0) top = fmaf(fabsf(top), 0x1p-23F, top);
      top = fmaxf(top, largest[half]);
      decays_[half] = power_of_2(largest[half] - top);
      largest[half] = top;
      float total = 0;  // One by one, small weights would vanish in the running total.
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        float& score = scores[index(half, j)];
        score = power_of_2(variant_.score(score, -top));
        total = j == 0 ? score : total + score;
      }
      totals_[half] = fmaf(totals_[half], decays_[half], total);
    }
  }

  __device__ __forceinline__ void decay() {
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums[i] *= decays_[i / 2 % 2];
  }

  // The weights of 16 keys are, once rounded, the next MMA's A fragment.
  __device__ __forceinline__ static void round(const Scores& weights, int step, uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      a[i] = pack_pair<element_of(kType)>(weights[8 * step + 2 * i], weights[8 * step + 2 * i + 1]);
  }

  // Adds the sums that are parked at `from`, if any, and parks the result at `to`.
  __device__ __forceinline__ void park(bool adds, const float* from, float* to) {
    float decays[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (adds) {
        decays[half] = power_of_2(from[half] - largest[half]);
        totals_[half] = fmaf(from[2 + half], decays[half], totals_[half]);
      }
      to[half] = largest[half];
      to[2 + half] = totals_[half];
    }
#pragma unroll
    for (int first = 0; first < kHeadSize / 2; first += 2) {
#pragma unroll
      for (int i = first; i < first + 2; ++i) sums[i] = adds ? fmaf(from[4 + i], decays[i / 2 % 2], sums[i]) : sums[i];
#pragma unroll
      for (int i = first; i < first + 2; ++i) to[4 + i] = sums[i];
    }
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (float& sum : sums) sum = 0;
    totals_[0] = totals_[1] = 0;
  }

  [[nodiscard]] __device__ __forceinline__ float total(int half) const { return warp_sum<4>(totals_[half]); }

  __device__ __forceinline__ void write() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int size = row(half) < work_.tile.rows ? work_.p.call.spec.head_size : 0;
      const RowOutput output({work_, row(half)}, largest[half], total(half), size > 0 && lane_index() % 4 == 0);
      if (output.to.vectorizable && output.to.type == element_of(kType)) {
        write_octets(half, output, size);
      } else {
        write_singly(half, output, size);
      }
    }
  }

  float sums[kHeadSize / 2] = {};
  float largest[2] = {kNoScore, kNoScore};  // Less the headroom.

 private:
  // The largest weight is 2^this. At 1, FP16 would drop weights below 2^-25, though a long context has enough of them
  // to matter.
  static constexpr float kHeadroom = kType == ComputeType::kF16 ? 15 : 0;

  __device__ __forceinline__ static constexpr int index(int half, int j) { return j / 2 * 4 + 2 * half + j % 2; }

  __device__ __forceinline__ void write_octets(int half, const RowOutput& output, int size) const {
#pragma unroll
    for (int first = 0; first < kHeadSize; first += 4 * kOctet) {
      Words4 words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at = index(half, first / 4 + 2 * i);
        words.at[i] = pack_pair<element_of(kType)>(sums[at] * output.factor, sums[at + 1] * output.factor);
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
  AttentionVariant variant_;
  float decays_[2] = {};
  float totals_[2] = {};  // Of this thread's keys only.
};

// The tensor cores truncate each product that they add to a much larger sum. Over 100,000 keys that is a bias of 0.2%,
// so a warp takes no more keys than this into one sum.
inline constexpr int kSegmentKeys = 8192;

// Whether a pass of so many keys, from this one on, is the first of a segment.
__device__ __forceinline__ bool starts_segment(int key, int keys) { return (key & (kSegmentKeys - 1)) < keys; }

// Calls `attend()`, which takes one segment, until it returns that there are no more, and adds up the bands' sums in
// FP32. Between segments they wait in local memory, which a context of one segment never touches.
template <typename Band, int kBands, typename Attend>
__device__ __forceinline__ void attend_in_segments(Band (&bands)[kBands], const Attend& attend) {
  float parked[kBands * Band::kParkedFloats];
#pragma unroll 1
  for (bool has_parked = false;; has_parked = true) {
    const bool has_more = attend();
    if (!has_more && !has_parked) return;
    // Both offsets are 0, but the compiler cannot know. So it keeps the array out of the registers, and cannot run the
    // loads ahead of the stores, for which it would spill.
    const float* from = parked + blockIdx.z;
    float* to = parked + (gridDim.z - 1);
#pragma unroll
    for (int i = 0; i < kBands; ++i)
      bands[i].park(has_parked, from + i * Band::kParkedFloats, to + i * Band::kParkedFloats);
    if (!has_more) return;
#pragma unroll
    for (Band& band : bands) band.clear();
  }
}

// The keys that some rows all attend to, and the end of those that any does.
struct KeyBounds {
  int common_first;
  int common_end;
  int end;

  __device__ __forceinline__ KeyBounds(const AttentionWork& work, int first_row, int rows) {
    const KeyRange of_last = work.keys_of(first_row + rows - 1);
    common_first = of_last.first;
    common_end = work.keys_of(first_row).last + 1;
    end = first_row < work.tile.rows ? min_of(of_last.last + 1, work.end_key) : 0;
  }

  [[nodiscard]] __device__ __forceinline__ bool needs_mask(int first, int count) const {
    return first < common_first || first + count > common_end;
  }
};

}  // namespace tw::gpu
