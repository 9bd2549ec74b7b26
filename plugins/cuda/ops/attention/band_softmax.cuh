// FlashAttention's online softmax for one warp and 16 rows, which all the tensor-core attention kernels share. Scores
// stay in registers. The weighted sums of values are kept relative to the largest score so far, and are scaled down
// whenever a much larger one comes.
#pragma once

#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"
#include "cuda/ops/attention/segments.cuh"

namespace tw::gpu {

// Arrays are laid out as an MMA's sums: of each 8 columns a thread has two in its row `half` 0, then two in `half` 1.
// `kType` is what is multiplied.
template <int kHeadSize, int kKeys, ComputeType kType>
class BandSoftmax {
 public:
  using Scores = float[kKeys / 2];
  static constexpr int kParkedFloats = 4 + kHeadSize / 2;

  // `first_row` counts within the tile.
  __device__ __forceinline__ BandSoftmax(const AttentionWork& work, int first_row)
      : work_(work), first_row_(first_row), variant_(work.p.call, work.piece.head) {}

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ int row(int half) const {
    return first_row_ + 8 * half + quotient(fresh_lane(), 4);
  }

  __device__ __forceinline__ void mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const KeyRange keys = work_.keys_of(row(half));
      const int own = first_key + (fresh_lane() & 3) * 2;
      // A bit for each of this thread's keys before that one. Testing bits takes half the instructions of comparing.
      const auto before = [&](int key) {
        const int offset = min(max(key - own, 0), kKeys);
        return __funnelshift_lc(~0U, 0, offset / 8 * 2 + min(offset & 7, 2));
      };
      const uint32_t seen = before(max(keys.last, -1) + 1) & ~before(keys.first);
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        if ((seen >> j & 1) == 0) scores[index(half, j)] = -INFINITY;
      }
    }
  }

  // The same with a cap or the caller's mask, if the call has them. It branches.
  __device__ __forceinline__ void cap_and_mask(int first_key, bool needs_mask, Scores& scores) const {
    const AttentionCall& call = work_.p.call;
    if (Variant::is_capped(call)) {
      const float factor = Variant::cap_factor(call, work_.piece.head);
#pragma unroll
      for (float& score : scores) score = Variant::cap(score, factor);
    }
    if (!needs_mask) return;
    mask(first_key, scores);
    if (call.mask.data == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own_row = row(half);
      const int own_key = first_key + (fresh_lane() & 3) * 2;
      uint32_t hidden = 0;
#pragma unroll 1
      for (int j = 0; j < kKeys / 4; ++j) {
        hidden |= Variant::hides(call, work_.piece.tile, own_row, own_key + j / 2 * 8 + j % 2) ? 1U << j : 0;
      }
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        if ((hidden >> j & 1) != 0) scores[index(half, j)] = -INFINITY;
      }
    }
  }

  // Turns scores into weights. The sums must `decay` before those are multiplied.
  __device__ __forceinline__ void weigh(Scores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = reference(warp_reduce<4>(own_top(scores, half), [](float a, float b) { return fmaxf(a, b); }));
      top = top - largest[half] > kSlack ? top : largest[half];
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

  // What `weigh` and `round` give unless a weight nearly `exceeds` the slack. It need not wait for the largest score
  // first.
  struct Guess {
    uint32_t weights[kKeys / 16][4];
    float totals[2];
    bool exceeds = false;  // Of this thread's.
  };
  [[nodiscard]] __device__ __forceinline__ Guess guess(const Scores& scores) const {
    Guess own;
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const float first = power_of_2(variant_.score(scores[2 * i], -largest[i % 2]));
      const float second = power_of_2(variant_.score(scores[2 * i + 1], -largest[i % 2]));
      own.totals[i % 2] = (i < 2 ? first : own.totals[i % 2] + first) + second;
      own.weights[i / 4][i % 4] = pack_pair<element_of(kType)>(first, second);
    }
    uint32_t tops = 0;  // The weights order as their bits do.
#pragma unroll
    for (int i = 0; i < kKeys / 4; i += 2)
      tops = __vimax3_u16x2(tops, own.weights[i / 4][i % 4], own.weights[i / 4][i % 4 + 1]);
    constexpr uint32_t kExponent = static_cast<int>(kHeadroom + kSlack) - 1;
    own.exceeds =
        max(tops >> 16, tops & 0xFFFF) > (kType == ComputeType::kF16 ? (15 + kExponent) << 10 : (127 + kExponent) << 7);
    return own;
  }
  __device__ __forceinline__ void accept(const Guess& guess, uint32_t (&weights)[kKeys / 16][4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) totals_[half] += guess.totals[half];
    // blockIdx.z is 0. With a plain copy, ptxas would guess into the registers that the last product still reads.
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) weights[i / 4][i % 4] = guess.weights[i / 4][i % 4] + blockIdx.z;
  }

  // For a warp that multiplies another's weights by other columns: what `weigh` left there, and in its place here.
  [[nodiscard]] __device__ __forceinline__ float4 state() const {
    return {largest[0], largest[1], totals_[0], totals_[1]};
  }
  __device__ __forceinline__ void adopt(float4 state) {
    decays_[0] = power_of_2(largest[0] - state.x);
    decays_[1] = power_of_2(largest[1] - state.y);
    largest[0] = state.x;
    largest[1] = state.y;
    totals_[0] = state.z;
    totals_[1] = state.w;
  }

  __device__ __forceinline__ void decay() {
    if (in_all_lanes(decays_[0] == 1 && decays_[1] == 1)) return;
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

  [[nodiscard]] __device__ __forceinline__ bool has_negative_total() const { return totals_[0] + totals_[1] < 0; }
  [[nodiscard]] __device__ __forceinline__ float total(int half) const { return warp_sum<4>(totals_[half]); }

  // Its sums are of the values' columns from `first_column` on.
  __device__ __forceinline__ void write(int first_column = 0) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own_row = row(half);
      const int size = own_row < work_.rows() ? work_.p.call.spec.value_size - first_column : 0;
      RowOutput output(RowTarget::of(work_, min(own_row, work_.rows() - 1)), largest[half], total(half),
                       size > 0 && first_column == 0 && lane_index() % 4 == 0);
      output.to.data =
          static_cast<uint8_t*>(output.to.data) + first_column * output.to.stride * size_of(output.to.type);
      if (output.to.vectorizable && output.to.type == element_of(kType)) {
        write_octets(half, output, size);
      } else if (output.to.vectorizable && output.to.type == ValueType::kF32) {
        write_floats(half, output, size);
      } else {
        write_singly(half, output, size);
      }
    }
  }

  float sums[kHeadSize / 2] = {};
  float largest[2] = {kNoScore, kNoScore};  // Less the headroom, and perhaps some slack.

 private:
  // A new largest weight is 2^this. At 1, FP16 would drop weights below 2^-25, though a long context has enough of them
  // to matter. Later ones may be up to 2^kSlack times as large, so that the sums seldom have to decay.
  static constexpr float kHeadroom = kType == ComputeType::kF16 ? 9 : 0;
  static constexpr float kSlack = 6;

  __device__ __forceinline__ static constexpr int index(int half, int j) { return j / 2 * 4 + 2 * half + j % 2; }

  __device__ __forceinline__ static float own_top(const Scores& scores, int half) {
    float tops[4];  // One chain would wait for each of its results.
#pragma unroll
    for (int j = 0; j < kKeys / 4; ++j)
      tops[j % 4] = j < 4 ? scores[index(half, j)] : fmaxf(tops[j % 4], scores[index(half, j)]);
    return fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3]));
  }

  // What `largest` becomes for this product. Rounded down, a huge score would let its own weight overflow.
  [[nodiscard]] __device__ __forceinline__ float reference(float product) const {
    const float top = variant_.score(product, -kHeadroom);
    return kHeadroom != 0 ? fmaf(fabsf(top), 0x1p-23F, top) : top;
  }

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

  __device__ __forceinline__ void write_floats(int half, const RowOutput& output, int size) const {
    float2* own = static_cast<float2*>(output.to.data) + lane_index() % 4;
#pragma unroll
    for (int first = 0; first < kHeadSize; first += kOctet) {
      const int at = index(half, first / 4);
      if (first < size) own[first / 2] = {sums[at] * output.factor, sums[at + 1] * output.factor};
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
  Variant variant_;
  float decays_[2] = {};
  float totals_[2] = {};  // Of this thread's keys only.
};

// The keys that some rows all attend to, and the end of those that any does.
struct KeyBounds {
  int common_first;
  int common_end;
  int end;

  __device__ __forceinline__ KeyBounds(const AttentionWork& work, int first_row, int rows) {
    const KeyRange of_last = work.keys_of(first_row + rows - 1);
    common_first = warp_uniform(of_last.first);
    common_end =
        warp_uniform(min(work.keys_of(first_row).last + 1, Variant::first_hidden(work.p.call, work.piece.tile)));
    end = warp_uniform(first_row < work.rows() ? min(of_last.last + 1, work.piece.end_key) : 0);
  }

  [[nodiscard]] __device__ __forceinline__ bool needs_mask(int first, int count) const {
    return first < common_first || first + count > common_end;
  }
};

}  // namespace tw::gpu
