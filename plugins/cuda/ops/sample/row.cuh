// One row of logits as the sampling kernels read it.
#pragma once

#include "common/util/pending_octet.h"
#include "cuda/ops/sample/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Bins go by distance, so the largest logits come first, and tokens without a weight have none.
__device__ __forceinline__ int bin_at(float distance) { return static_cast<int>(distance * (kBins / kFarthest)); }

__device__ __forceinline__ Peak higher(const Peak& a, const Peak& b) {
  return {max(a.best, b.best), max(a.plain_rank, b.plain_rank), a.any_finite | b.any_finite};
}

__device__ __forceinline__ Peak highest_in_warp(Peak own) {
  const auto larger = [](auto a, auto b) { return max(a, b); };
  return {warp_reduce(own.best, larger), warp_reduce(own.plain_rank, larger),
          in_any_lane(own.any_finite != 0) ? 1U : 0U};
}

// Eight tokens on their way from memory. Those past the row's end are not allowed.
struct PendingTokens {
  PendingOctet logits;
  uint32_t exist = 0;
  uint32_t allowed = 0;

  [[nodiscard]] __device__ __forceinline__ bool has(uint32_t bits, int i) const {
    return ((bits & exist) >> i & 1) != 0;
  }
};

// A block's row is its blockIdx.x within the launch.
struct SampleRow {
  __device__ __forceinline__ explicit SampleRow(const SampleParams& params)
      : call(params.call),
        index(static_cast<int>(blockIdx.x)),
        row(params.first_row + index),
        rule(call.rule(row)),
        sums(*params.sums(index)),
        peaks(params.peaks(index)),
        seen(params.seen(index)) {}

  // The first token of this thread's `i`th octet in a slice.
  __device__ __forceinline__ static int token_of(int slice, int i) {
    return slice * kSliceTokens + (i * kSampleThreads + thread_index()) * kOctet;
  }

  [[nodiscard]] __device__ __forceinline__ PendingTokens fetch(int token) const {
    const int count = min_of(kOctet, call.vocabulary - token);
    if (count <= 0) return {};
    return {PendingOctet(call.logits, row, token, count), (1U << count) - 1, call.allowed_from(row, token)};
  }

  // Bit i tells whether `token` + i is in the history. Not in the first pass, which makes these bits.
  [[nodiscard]] __device__ __forceinline__ uint32_t seen_from(int token) const {
    return call.history_length > 0 && token < call.vocabulary ? seen[token / kMaskWordBits] >> token % kMaskWordBits
                                                              : 0;
  }

  // After the mask and the penalty.
  [[nodiscard]] __device__ __forceinline__ Octet candidates(const PendingTokens& tokens, uint32_t seen_bits) const {
    Octet z = tokens.logits.get();
#pragma unroll
    for (int i = 0; i < kOctet; ++i) z.at[i] = tokens.has(tokens.allowed, i) ? candidate_of(z.at[i]) : kNoCandidate;
    if ((seen_bits & 0xFF) == 0) return z;
#pragma unroll 1
    for (int i = 0; i < kOctet; ++i) shift_in(z, (seen_bits >> i & 1) != 0 ? rule.penalized(z.at[0]) : z.at[0]);
    return z;
  }

  // By a whole warp, after the first pass.
  [[nodiscard]] __device__ __forceinline__ Peak peak() const {
    Peak own{};
    for (int slice = lane_index(); slice < SampleParams::slices(call.vocabulary); slice += kWarpThreads)
      own = higher(own, peaks[slice]);
    return highest_in_warp(own);
  }

  [[nodiscard]] __device__ __forceinline__ bool has_token(const Peak& peak) const {
    return rule.is_valid() && peak.any_finite != 0;
  }
  // Whether a filter needs to know how many tokens, or how much weight, lie above a logit.
  [[nodiscard]] __device__ __forceinline__ bool is_ranked() const {
    return rule.draws() && (rule.has_top_k() || rule.has_top_p());
  }

  const SampleCall& call;
  int index;
  int row;
  SampleRule rule;
  RowSums& sums;
  Peak* peaks;
  uint32_t* seen;
};

// The sum of these tokens' weights in the plain softmax.
__device__ __forceinline__ uint64_t plain_total_of(const PendingTokens& tokens, const Peak& peak) {
  const Octet logits = tokens.logits.get();
  uint64_t total = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    total += tokens.has(~0U, i) ? plain_weight(logits.at[i], of_rank(peak.plain_rank)) : 0;
  return total;
}

// A thread's part in a row's race. The best token always stays, so its time bounds the winner's. Most other tokens fail
// that bound by their random word alone, and need no logarithm.
class Race {
 public:
  __device__ __forceinline__ Race(const SampleRule& rule, const Peak& peak) : rule_(rule) {
    const int best = column_of(peak.best);
    bound_ = arrival(word_of(best), 0) * 1.001F;  // With room for rounding.
  }

  __device__ __forceinline__ void enter(int token, float distance) { enter(token, distance, word_of(token)); }

  // Eight tokens from a multiple of 8 on. Bit i of `entering` tells whether `token` + i takes part.
  __device__ __forceinline__ void enter(int token, const Octet& distances, uint32_t entering) {
#pragma unroll
    for (int half = 0; half < kOctet; half += 4) {
      if ((entering >> half & 15) == 0) continue;
      const Words4 words = rule_.random(token + half);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((entering >> (half + i) & 1) != 0) enter(token + half + i, distances.at[half + i], words.at[i]);
      }
    }
  }

  uint64_t winner = 0;

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t word_of(int token) const {
    const Words4 words = rule_.random(token);
    const bool odd = (token & 1) != 0;
    return (token & 2) != 0 ? (odd ? words.at[3] : words.at[2]) : (odd ? words.at[1] : words.at[0]);
  }

  __device__ __forceinline__ void enter(int token, float distance, uint32_t word) {
    if (uniform_of(word) * exp2f(distance) <= bound_) winner = max(winner, race_entry(word, distance, token));
  }

  const SampleRule& rule_;
  float bound_;
};

}  // namespace tw::gpu
