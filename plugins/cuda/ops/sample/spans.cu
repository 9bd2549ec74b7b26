// The passes of sampling in which a block takes one span of a row. kernels.h says what each does.
#include "cuda/ops/sample/histogram.cuh"
#include "cuda/ops/sample/kernels.h"
#include "cuda/ops/sample/race.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

__device__ __forceinline__ int span_index() { return static_cast<int>(blockIdx.y); }

__device__ __forceinline__ TokenWalk own_span(const SampleParams& params, const SampleRow& row) {
  return {row, span_index() * params.span_tokens, (span_index() + 1) * params.span_tokens};
}

// Sets the bits of the block's span.
__device__ __forceinline__ void mark_history(const SampleParams& params, const SampleRow& row) {
  const int first = span_index() * params.span_tokens;
  const int count = min_of(params.span_tokens, row.call.vocabulary - first);
  uint32_t* seen = row.seen + first / kMaskWordBits;
  for (int word = thread_index(); word * kMaskWordBits < count; word += kSampleThreads) seen[word] = 0;
  __syncthreads();
#pragma unroll 4
  for (int i = thread_index(); i < row.call.history_length; i += kSampleThreads) {
    const uint64_t place = static_cast<uint64_t>(row.call.history.at(row.row, i)) - first;
    if (place < static_cast<uint64_t>(count)) atomicOr(&seen[place / kMaskWordBits], 1U << place % kMaskWordBits);
  }
  __syncthreads();
}

__device__ __forceinline__ Peak peak_of(const SampleRow& row, TokenWalk& walk) {
  float best = kNoCandidate;
  int best_token = 0;
  float plain = kNoCandidate;
  float least_magnitude = INFINITY;
  walk.for_each([&](const Tokens& tokens) {
    const Octet allowed = row.allowed(tokens);
    const Octet z = row.candidates(tokens);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      best_token = z.at[i] > best ? tokens.first + i : best_token;
      best = fmaxf(best, z.at[i]);
      plain = fmaxf(plain, tokens.logits.at[i]);
      least_magnitude = fminf(least_magnitude, fabsf(allowed.at[i]));
    }
  });
  return {ranked_column(best, best_token), rank_of(candidate_of(plain)), least_magnitude <= FLT_MAX ? 1U : 0U};
}

__global__ void __launch_bounds__(kSampleThreads, 2) sample_peaks(const __grid_constant__ SampleParams params) {
  __shared__ Peak warps[kSampleWarps];
  wait_for_predecessor();
  admit_successor();
  const SampleRow row(params);
  TokenWalk walk = own_span(params, row);
  if (span_index() == 0 && thread_index() == 0) row.sums = {};
  if (span_index() == 0 && !params.is_short() && row.is_ranked()) clear(params.tables(row.index)->histogram);
  if (row.call.history_length > 0) mark_history(params, row);
  const Peak own = highest_in_warp(peak_of(row, walk));
  if (lane_index() == 0) warps[thread_index() / kWarpThreads] = own;
  __syncthreads();
  if (thread_index() >= kWarpThreads) return;
  const Peak peak = highest_in_warp(warps[lane_index() % kSampleWarps]);
  if (thread_index() == 0) row.peaks[span_index()] = peak;
}

__device__ __forceinline__ void add_tokens(BlockHistogram& histogram, const SampleRule& rule, const Octet& distances) {
  int bins[kOctet];
  uint32_t weights[kOctet];
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    bins[i] = bin_at(distances.at[i]);
    weights[i] = distances.at[i] < kFarthest ? weight_at(distances.at[i]) : 0;
  }
  if (rule.has_top_p()) histogram.add(bins, weights);
  if (!rule.has_top_k()) return;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (distances.at[i] < kFarthest) atomicAdd(&histogram.counts[bins[i]], 1U);
  }
}

__device__ __forceinline__ Octet distances_of(Octet z, const Tempering& tempering) {
#pragma unroll
  for (float& each : z.at) each = tempering.distance(each);
  return z;
}

// This pass and the later ones read the inputs at once, since the first has waited for whatever made them.
__global__ void __launch_bounds__(kSampleThreads, 2) sample_histogram(const __grid_constant__ SampleParams params) {
  __shared__ BlockHistogram own;
  const SampleRow row(params);
  TokenWalk walk = own_span(params, row);
  clear(own);
  wait_for_predecessor();
  admit_successor();
  if (!row.is_ranked() && !row.call.wants_probabilities()) return;
  const Peak peak = row.peak();
  if (!row.has_token(peak)) return;
  const Tempering tempering(row.rule, value_of(peak.best));
  uint64_t plain_total = 0;
  __syncthreads();
  walk.for_each([&](const Tokens& tokens) {
    if (row.call.wants_probabilities()) plain_total += plain_total_of(tokens, peak);
    if (row.is_ranked()) add_tokens(own, row.rule, distances_of(row.candidates(tokens), tempering));
  });
  if (row.call.wants_probabilities()) {
    plain_total = block_total(plain_total);
    if (thread_index() == 0) add_atomically(row.sums.plain_total, plain_total);
  }
  __syncthreads();
  Histogram& all = params.tables(row.index)->histogram;
  for (int bin = thread_index(); bin < kBins; bin += kSampleThreads) {
    if (own.counts[bin] != 0) atomicAdd(&all.counts[bin], own.counts[bin]);
    if (own.at(bin).weight != 0) add_atomically(all.weights[bin], own.at(bin).weight);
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

// Lists the tokens whose distances lie from `near` to before `far`. Their order in the list changes no result.
__device__ __forceinline__ void append(RowSums& sums, Listed* list, int first, const Octet& z, const Octet& distances,
                                       float near, float far) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) bits |= distances.at[i] >= near && distances.at[i] < far ? 1U << i : 0;
  if (bits == 0) return;
  uint32_t place = atomicAdd(&sums.listed, static_cast<uint32_t>(__popc(bits)));
  if (place + __popc(bits) > kListTokens) return;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if ((bits >> i & 1) != 0) list[place++] = {z.at[i], first + i};
  }
}

__global__ void __launch_bounds__(kSampleThreads, 2) sample_race(const __grid_constant__ SampleParams params) {
  const SampleRow row(params);
  TokenWalk walk = own_span(params, row);
  wait_for_predecessor();
  admit_successor();
  if (!row.rule.draws()) return;
  const Peak peak = row.peak();
  if (!row.has_token(peak)) return;
  RowTables& tables = *params.tables(row.index);
  const Border border = row.is_ranked() ? find_border(row.rule, tables.histogram) : Border{kBins, kBins};
  if (span_index() == 0 && thread_index() == 0) row.sums.border = border;
  const Tempering tempering(row.rule, value_of(peak.best));
  const float near = static_cast<float>(border.first) * kBinWidth;
  const float far = static_cast<float>(min_of(border.last + 1, kBins)) * kBinWidth;
  Race race(row.rule, peak);
  walk.for_each([&](const Tokens& tokens) {
    const Octet z = row.candidates(tokens);
    const Octet distances = distances_of(z, tempering);
    append(row.sums, tables.list, tokens.first, z, distances, near, far);
    race.enter(tokens.first, distances, fminf(near, tempering.reach));
  });
  const uint64_t winner = block_largest(race.leader());
  if (thread_index() == 0) atomicMax(reinterpret_cast<unsigned long long*>(&row.sums.winner), winner);
}

}  // namespace

const void* sample_peaks_entry() { return entry_of(sample_peaks); }
const void* sample_histogram_entry() { return entry_of(sample_histogram); }
const void* sample_race_entry() { return entry_of(sample_race); }

}  // namespace tw::gpu
