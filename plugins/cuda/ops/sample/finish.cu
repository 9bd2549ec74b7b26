// The last pass of sampling. A block takes one row's border, and finds each filter's least logit by a radix select.
#include "cuda/ops/sample/histogram.cuh"
#include "cuda/ops/sample/kernels.h"
#include "cuda/ops/sample/race.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

// The border's tokens, shared out among a block's threads.
class BorderTokens {
 public:
  // Without a list, they are picked from the whole row.
  __device__ __forceinline__ BorderTokens(const SampleRow& row, const Tempering& tempering, const Border& border,
                                          const Listed* list, int listed)
      : row_(row), tempering_(tempering), first_(border.first), last_(border.last), list_(list), listed_(listed) {}

  // Calls `visit(token, rank, distance)` for those whose rank is at least `least`.
  template <typename Visit>
  __device__ __forceinline__ void for_each(uint32_t least, const Visit& visit) const {
    const auto take = [&](int token, float z) {
      const float distance = tempering_.distance(z);
      if (distance < kFarthest && bin_at(distance) >= first_ && bin_at(distance) <= last_ && rank_of(z) >= least)
        visit(token, rank_of(z), distance);
    };
    if (list_ != nullptr) {
#pragma unroll 1
      for (int i = thread_index(); i < listed_; i += kSampleThreads) take(list_[i].token, list_[i].z);
      return;
    }
    TokenWalk(row_, 0, kMaxVocabulary).for_each([&](const Tokens& tokens) {
      Octet z = row_.candidates(tokens);
#pragma unroll 1
      for (int i = 0; i < kOctet; ++i) {
        take(tokens.first + i, z.at[0]);
        shift_in(z, 0);
      }
    });
  }

 private:
  const SampleRow& row_;
  const Tempering& tempering_;
  int first_;
  int last_;
  const Listed* list_;
  int listed_;
};

// The ranks and the sums of some tokens.
struct Survey {
  uint32_t low;
  uint32_t high;
  Tally tally;
};

__device__ __forceinline__ Survey survey(const BorderTokens& tokens, uint32_t least) {
  __shared__ Survey warps[kSampleWarps];
  const auto over_warp = [](const Survey& own) {
    const auto add = [](auto a, auto b) { return a + b; };
    return Survey{warp_reduce(own.low, [](uint32_t a, uint32_t b) { return min(a, b); }),
                  warp_reduce(own.high, [](uint32_t a, uint32_t b) { return max(a, b); }),
                  {warp_reduce(static_cast<uint32_t>(own.tally.count), add), warp_reduce(own.tally.weight, add)}};
  };
  constexpr Survey kNone{~0U, 0, {}};
  Survey own = kNone;
  tokens.for_each(least, [&](int /*token*/, uint32_t rank, float distance) {
    own = {min(own.low, rank), max(own.high, rank), own.tally + Tally{1, weight_at(distance)}};
  });
  own = over_warp(own);
  __syncthreads();
  if (lane_index() == 0) warps[thread_index() / kWarpThreads] = own;
  __syncthreads();
  own = kNone;
  if (lane_index() < kSampleWarps) own = warps[lane_index()];
  return over_warp(own);
}

// The highest rank at which the surveyed tokens from it up have `target` of a member's sum. They have that much in all.
__device__ __forceinline__ uint32_t select(const BorderTokens& tokens, Survey range, bool by_weight, uint64_t target) {
  __shared__ BlockHistogram histogram;
  while (range.low < range.high) {
    const int shift = max(32 - __clz(static_cast<int>(range.high - range.low)) - kBinBits, 0);
    clear(histogram);
    __syncthreads();
    tokens.for_each(range.low, [&](int /*token*/, uint32_t rank, float distance) {
      if (rank <= range.high)
        histogram.add({static_cast<int>((range.high - rank) >> shift)}, {by_weight ? weight_at(distance) : 1});
    });
    __syncthreads();
    const FoundBin found = RunningSums(histogram).find(&Tally::weight, target);
    if (found.bin == kBins) break;  // Only if the logits changed during the run.
    target -= found.before.weight;
    range.high -= static_cast<uint32_t>(found.bin) << shift;
    range.low = range.high - min(range.high - range.low, (1U << shift) - 1);
  }
  return range.low;
}

// The least rank that top-k and top-p keep.
__device__ __forceinline__ uint32_t least_kept(const BorderTokens& tokens, const SampleRule& rule,
                                               const Border& border) {
  uint32_t least = 0;
#pragma unroll 1
  for (int filter = 0; filter < 2; ++filter) {
    const bool by_weight = filter == 1;
    if (by_weight ? !rule.has_top_p() : !rule.has_top_k()) continue;
    const Survey left = survey(tokens, least);
    const Tally through = border.before + left.tally;
    if (!by_weight && through.count <= static_cast<uint64_t>(rule.top_k)) continue;
    const uint64_t target = by_weight ? rule.nucleus(through.weight + border.weight_after) - border.before.weight
                                      : rule.top_k - border.before.count;
    least = select(tokens, left, by_weight, target);
  }
  return least;
}

__device__ __forceinline__ int draw(const SampleParams& params, const SampleRow& row, const Peak& peak) {
  const Border border = params.is_short() ? Border{0, kBins} : row.sums.border;
  const uint32_t listed = row.sums.listed;
  if (border.first == kBins) return column_of(row.sums.winner);
  const Tempering tempering(row.rule, value_of(peak.best));
  const Listed* list = params.is_short() || listed > kListTokens ? nullptr : params.tables(row.index)->list;
  const BorderTokens tokens(row, tempering, border, list, static_cast<int>(listed));
  Race race(row.rule, peak);
  tokens.for_each(least_kept(tokens, row.rule, border), [&](int token, uint32_t /*rank*/, float distance) {
    if (distance < tempering.reach) race.enter(token, distance);
  });
  return column_of(max(block_largest(race.leader()), row.sums.winner));
}

__global__ void __launch_bounds__(kSampleThreads) sample_finish(const __grid_constant__ SampleParams params) {
  const SampleRow row(params);
  wait_for_predecessor();
  admit_successor();
  const Peak peak = row.peak();
  if (!row.has_token(peak)) {
    if (thread_index() == 0) row.call.report(row.row);
    return;
  }
  const int token = row.rule.draws() ? draw(params, row, peak) : column_of(peak.best);
  uint64_t plain_total = row.sums.plain_total;
  if (params.is_short() && row.call.wants_probabilities()) {
    TokenWalk(row, 0, kShortVocabulary).for_each([&](const Tokens& tokens) {
      plain_total += plain_total_of(tokens, peak);
    });
    plain_total = block_total(plain_total);
  }
  if (thread_index() == 0) row.call.store(row.row, token, of_rank(peak.plain_rank), plain_total);
}

}  // namespace

const void* sample_finish_entry() { return entry_of(sample_finish); }

}  // namespace tw::gpu
