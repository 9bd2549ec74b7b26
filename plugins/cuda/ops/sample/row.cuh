// One row of logits as the sampling kernels read it.
#pragma once

#include "common/util/pending_octet.h"
#include "cuda/ops/sample/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

inline constexpr float kBinWidth = kFarthest / kBins;

// Bins go by distance, so the largest logits come first, and tokens without a weight have none.
__device__ __forceinline__ int bin_at(float distance) { return static_cast<int>(distance * (1 / kBinWidth)); }

__device__ __forceinline__ Peak higher(const Peak& a, const Peak& b) {
  return {max(a.best, b.best), max(a.plain_rank, b.plain_rank), a.any_finite | b.any_finite};
}

__device__ __forceinline__ Peak highest_in_warp(Peak own) {
  const auto larger = [](auto a, auto b) { return max(a, b); };
  return {warp_reduce(own.best, larger), warp_reduce(own.plain_rank, larger),
          in_any_lane(own.any_finite != 0) ? 1U : 0U};
}

// Makes NaN of the values whose bits are clear. That is seldom any.
__device__ __forceinline__ Octet only(uint32_t bits, Octet values) {
  if ((~bits & 0xFF) == 0) return values;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) values.at[i] = (bits >> i & 1) != 0 ? values.at[i] : NAN;
  return values;
}

struct Tokens {
  int first;
  Octet logits;  // NaN past the row's end.
};

// A block's row is its blockIdx.x within the launch.
struct SampleRow {
  __device__ __forceinline__ explicit SampleRow(const SampleParams& params)
      : call(params.call),
        index(static_cast<int>(blockIdx.x)),
        row(params.first_row + index),
        spans(params.spans),
        rule(call.rule(row)),
        sums(*params.sums(index)),
        peaks(params.peaks(index)),
        seen(params.seen(index)) {}

  [[nodiscard]] __device__ __forceinline__ Octet allowed(const Tokens& tokens) const {
    return only(call.allowed_from(row, tokens.first), tokens.logits);
  }

  // After the mask and the penalty.
  [[nodiscard]] __device__ __forceinline__ Octet candidates(const Tokens& tokens) const {
    Octet z = allowed(tokens);
#pragma unroll
    for (float& each : z.at) each = candidate_of(each);
    if (call.history_length == 0) return z;
    const uint32_t repeats = seen[quotient(tokens.first, kMaskWordBits)] >> (tokens.first & (kMaskWordBits - 1));
    if ((repeats & 0xFF) == 0) return z;
#pragma unroll 1
    for (int i = 0; i < kOctet; ++i) shift_in(z, (repeats >> i & 1) != 0 ? rule.penalized(z.at[0]) : z.at[0]);
    return z;
  }

  // By a whole warp, after the first pass.
  [[nodiscard]] __device__ __forceinline__ Peak peak() const {
    Peak own{};
    for (int span = lane_index(); span < spans; span += kWarpThreads) own = higher(own, peaks[span]);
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
  int spans;
  SampleRule rule;
  RowSums& sums;
  Peak* peaks;
  uint32_t* seen;
};

// A thread's share of some of a row's tokens: an octet of each slice. Making it starts the first load.
class TokenWalk {
 public:
  __device__ __forceinline__ TokenWalk(const SampleRow& row, int first, int end)
      : row_(row), first_(first + thread_index() * kOctet), end_(min_of(end, row.call.vocabulary)) {
    fetch();
  }

  // Only once. Each octet is loaded while `visit` has the one before.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll 1
    while (first_ < end_) {
      const Tokens tokens{first_, only((1U << count()) - 1, logits_.get())};
      first_ += kSliceTokens;
      fetch();
      visit(tokens);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int count() const { return min_of(kOctet, end_ - first_); }

  __device__ __forceinline__ void fetch() {
    if (first_ < end_) logits_ = PendingOctet(row_.call.logits, row_.row, first_, count());
  }

  const SampleRow& row_;
  int first_;
  int end_;
  PendingOctet logits_;
};

// The sum of these tokens' weights in the plain softmax.
__device__ __forceinline__ uint64_t plain_total_of(const Tokens& tokens, const Peak& peak) {
  uint64_t total = 0;
#pragma unroll
  for (const float logit : tokens.logits.at) total += plain_weight(logit, of_rank(peak.plain_rank));
  return total;
}

}  // namespace tw::gpu
