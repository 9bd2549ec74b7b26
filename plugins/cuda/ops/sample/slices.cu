// The passes of sampling in which a block takes one slice of a row. kernels.h says what each does.
#include "cuda/ops/sample/histogram.cuh"
#include "cuda/ops/sample/kernels.h"
#include "cuda/ops/sample/row.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int kSliceWords = kSliceTokens / kMaskWordBits;

__device__ __forceinline__ int slice_index() { return static_cast<int>(blockIdx.y); }

// A thread's tokens. Making it starts their loads.
struct SliceTokens {
  __device__ __forceinline__ explicit SliceTokens(const SampleRow& row) {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) at[i] = row.fetch(first(i));
  }

  __device__ __forceinline__ static int first(int i) { return SampleRow::token_of(slice_index(), i); }

  [[nodiscard]] __device__ __forceinline__ Octet candidates(const SampleRow& row, int i) const {
    return row.candidates(at[i], row.seen_from(first(i)));
  }

  PendingTokens at[kThreadOctets];
};

// Sets the slice's bits, here and in the workspace.
__device__ __forceinline__ void mark_history(const SampleRow& row, uint32_t* seen) {
  const int first = slice_index() * kSliceTokens;
  const int count = min_of(kSliceTokens, row.call.vocabulary - first);
  if (thread_index() < kSliceWords) seen[thread_index()] = 0;
  __syncthreads();
#pragma unroll 4
  for (int i = thread_index(); i < row.call.history_length; i += kSampleThreads) {
    const uint64_t place = static_cast<uint64_t>(row.call.history.at(row.row, i)) - first;
    if (place < static_cast<uint64_t>(count)) atomicOr(&seen[place / kMaskWordBits], 1U << place % kMaskWordBits);
  }
  __syncthreads();
  if (thread_index() * kMaskWordBits < count) row.seen[first / kMaskWordBits + thread_index()] = seen[thread_index()];
}

__device__ __forceinline__ Peak peak_of(const SampleRow& row, const SliceTokens& tokens, const uint32_t* seen) {
  float best = kNoCandidate;
  int best_token = 0;
  float plain = kNoCandidate;
  bool any_finite = false;
#pragma unroll
  for (int octet = 0; octet < kThreadOctets; ++octet) {
    const PendingTokens& own = tokens.at[octet];
    const int place = SampleRow::token_of(0, octet);
    const Octet logits = own.logits.get();
    const Octet z =
        row.candidates(own, row.call.history_length > 0 ? seen[place / kMaskWordBits] >> place % kMaskWordBits : 0);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      best_token = z.at[i] > best ? SliceTokens::first(octet) + i : best_token;
      best = fmaxf(best, z.at[i]);
      if (own.has(~0U, i)) plain = fmaxf(plain, logits.at[i]);
      any_finite = any_finite || (own.has(own.allowed, i) && fabsf(logits.at[i]) <= FLT_MAX);
    }
  }
  return {ranked_column(best, best_token), rank_of(candidate_of(plain)), any_finite ? 1U : 0U};
}

__global__ void __launch_bounds__(kSampleThreads, 2) sample_peaks(const __grid_constant__ SampleParams params) {
  __shared__ uint32_t seen[kSliceWords];
  __shared__ Peak warps[kSampleWarps];
  wait_for_predecessor();
  admit_successor();
  const SampleRow row(params);
  const SliceTokens tokens(row);
  if (slice_index() == 0 && thread_index() == 0) row.sums = {};
  if (slice_index() == 1 && row.is_ranked()) clear(params.tables(row.index)->histogram);
  if (row.call.history_length > 0) mark_history(row, seen);
  const Peak own = highest_in_warp(peak_of(row, tokens, seen));
  if (lane_index() == 0) warps[thread_index() / kWarpThreads] = own;
  __syncthreads();
  if (thread_index() >= kWarpThreads) return;
  const Peak peak = highest_in_warp(warps[lane_index() % kSampleWarps]);
  if (thread_index() == 0) row.peaks[slice_index()] = peak;
}

__global__ void __launch_bounds__(kSampleThreads, 2) sample_histogram(const __grid_constant__ SampleParams params) {
  __shared__ Histogram own;
  clear(own);
  // The first pass has waited for whatever made the inputs.
  const SampleRow row(params);
  const bool has_work = row.is_ranked() || row.call.wants_probabilities();
  const SliceTokens tokens(row);
  wait_for_predecessor();
  admit_successor();
  if (!has_work) return;
  const Peak peak = row.peak();
  if (!row.has_token(peak)) return;
  if (row.call.wants_probabilities()) {
    uint64_t total = 0;
#pragma unroll
    for (const PendingTokens& each : tokens.at) total += plain_total_of(each, peak);
    total = block_total(total);
    if (thread_index() == 0) add_atomically(row.sums.plain_total, total);
  }
  if (!row.is_ranked()) return;
  const Tempering tempering(row.rule, value_of(peak.best));
  __syncthreads();
#pragma unroll
  for (int octet = 0; octet < kThreadOctets; ++octet) {
    const Octet z = tokens.candidates(row, octet);
#pragma unroll
    for (const float each : z.at) {
      const float distance = tempering.distance(each);
      if (distance < kFarthest && row.rule.has_top_k()) atomicAdd(&own.counts[bin_at(distance)], 1U);
      if (distance < kFarthest && row.rule.has_top_p()) add_weight(own, bin_at(distance), weight_at(distance));
    }
  }
  __syncthreads();
  Histogram& all = params.tables(row.index)->histogram;
  for (int bin = thread_index(); bin < kBins; bin += kSampleThreads) {
    if (own.counts[bin] != 0) atomicAdd(&all.counts[bin], own.counts[bin]);
    if (own.weights[bin] != 0) add_atomically(all.weights[bin], own.weights[bin]);
  }
}

// Top-p's total is known only once top-k has been found within its bin. So with both, the border reaches from the
// earliest bin at which top-p could stop to that of top-k.
__device__ __forceinline__ Border find_border(const SampleRule& rule, const Histogram& histogram) {
  const RunningSums sums(histogram);
  const FoundBin by_count = rule.has_top_k() ? sums.find(&Tally::count, rule.top_k) : FoundBin{kBins, sums.total};
  if (!rule.has_top_p()) return {by_count.bin, by_count.bin, by_count.before, 0};
  const FoundBin by_weight = sums.find(&Tally::weight, rule.nucleus(by_count.before.weight));
  if (by_count.bin < kBins) return {by_weight.bin, by_count.bin, by_weight.before, 0};
  return {by_weight.bin, by_weight.bin, by_weight.before, sums.total.weight - by_weight.through.weight};
}

// Appends the tokens whose bits are set. Their order in the list changes no result.
__device__ __forceinline__ void append(RowSums& sums, Listed* list, int first, Octet z, uint32_t bits) {
  if (bits == 0) return;
  uint32_t place = atomicAdd(&sums.listed, static_cast<uint32_t>(__popc(bits)));
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if ((bits >> i & 1) != 0 && place < kListTokens) list[place++] = {z.at[i], first + i};
  }
}

__global__ void __launch_bounds__(kSampleThreads, 2) sample_race(const __grid_constant__ SampleParams params) {
  const SampleRow row(params);
  const SliceTokens tokens(row);
  wait_for_predecessor();
  admit_successor();
  if (!row.rule.draws()) return;
  const Peak peak = row.peak();
  if (!row.has_token(peak)) return;
  RowTables& tables = *params.tables(row.index);
  const Border border = row.is_ranked() ? find_border(row.rule, tables.histogram) : Border{kBins, kBins};
  if (slice_index() == 0 && thread_index() == 0) row.sums.border = border;
  const Tempering tempering(row.rule, value_of(peak.best));
  Race race(row.rule, peak);
#pragma unroll
  for (int octet = 0; octet < kThreadOctets; ++octet) {
    const Octet z = tokens.candidates(row, octet);
    Octet distances;
    uint32_t entering = 0;
    uint32_t in_border = 0;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const float distance = distances.at[i] = tempering.distance(z.at[i]);
      const int bin = bin_at(fminf(distance, kFarthest));
      entering |= bin < border.first && tempering.passes_min_p(distance) ? 1U << i : 0;
      in_border |= bin >= border.first && bin <= border.last && bin < kBins ? 1U << i : 0;
    }
    append(row.sums, tables.list, SliceTokens::first(octet), z, in_border);
    race.enter(SliceTokens::first(octet), distances, entering);
  }
  const uint64_t winner = block_largest(race.winner);
  if (thread_index() == 0) atomicMax(reinterpret_cast<unsigned long long*>(&row.sums.winner), winner);
}

}  // namespace

const void* sample_peaks_entry() { return entry_of(sample_peaks); }
const void* sample_histogram_entry() { return entry_of(sample_histogram); }
const void* sample_race_entry() { return entry_of(sample_race); }

}  // namespace tw::gpu
