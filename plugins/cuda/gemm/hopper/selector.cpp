#include "cuda/gemm/hopper/selector.h"

#include <algorithm>

#include "common/weight_types/ortho_layout.h"
#include "cuda/gemm/hopper/cost.h"
#include "cuda/gemm/shared/refusals.h"

namespace tw::gpu {
namespace {

// Past this many rows a run takes far longer than the search for its kernel.
constexpr int kTabulatedRows = 1024;

bool schedules_alike(const WeightLayout& a, const WeightLayout& b) {
  return a.n == b.n && a.packed_k == b.packed_k && a.slab_bytes() == b.slab_bytes() && a.scales.span == b.scales.span &&
         a.scales.type == b.scales.type && a.scales.extra == b.scales.extra;
}

}  // namespace

WgmmaSelector::WgmmaSelector(const LinearSpec& spec, std::span<const WgmmaTile> tiles, const GpuLimits& limits)
    : weight_(spec.weight), batches_(spec.batches), compute_(spec.compute), limits_(limits) {
  const int max_m = std::max(spec.max_m / batches_, 1);
  for_each_choice(tiles, [&](const WgmmaChoice& choice) {
    if (choice.tile.weight != weight_.type || choice.tile.compute != compute_) return;
    if (spec.batch_invariant && !choice.keeps_k_whole()) return;
    if (spec.kernel != nullptr && (choice.name() != spec.kernel || !evaluate(choice, weight_, max_m, 1))) return;
    choices_.push_back(choice);
  });
  if (choices_.empty()) refuse_plan(spec, "tuned");
  for (int m = kChunkTokens; m - kChunkTokens < std::min(max_m, kTabulatedRows); m += kChunkTokens) {
    const WgmmaSelection& usual = table_.emplace_back(search(weight_, m, batches_, false));
    if (!info_of(weight_.type).takes_ortho) continue;
    // A stream makes no kernel quicker, so one whose MMAs hide the patches stays the best.
    const WgmmaProblem patched{weight_, compute_, m, batches_, true};
    const bool stays =
        !starves(usual, weight_) && estimate_time(usual.choice, usual.schedule, patched, limits_) <= usual.time;
    stream_table_.push_back(stays ? usual : search(weight_, m, batches_, true));
  }
}

// Every tile has a multiple of 8 tokens, so rounding M up to one changes no schedule.
std::optional<WgmmaSelection> WgmmaSelector::evaluate(const WgmmaChoice& choice, const WeightLayout& weight, int m,
                                                      int batches, bool for_stream) const {
  const WgmmaProblem problem{weight, compute_, round_up(m, kChunkTokens), batches, for_stream};
  const std::optional<WgmmaSchedule> schedule = make_schedule(choice, problem, limits_);
  if (!schedule) return std::nullopt;
  return WgmmaSelection{choice, *schedule, estimate_time(choice, *schedule, problem, limits_)};
}

// A loop that looks ahead holds two stages, as does any that corrects INT8 weights, so it needs a third for the
// loaders. A stream's cells may leave it none.
bool WgmmaSelector::starves(const WgmmaSelection& selection, const WeightLayout& weight) const {
  return (selection.choice.tile.looks_ahead || selection.choice.tile.is_a8()) &&
         with_ring_for({kMaxCellWords * 4}, selection.choice, selection.schedule, weight, limits_).stages < 3;
}

WgmmaSelection WgmmaSelector::search(const WeightLayout& weight, int m, int batches, bool for_stream,
                                     int largest_cluster) const {
  const auto key = [&](const WgmmaSelection& s) { return std::pair(for_stream && starves(s, weight), s.rank_key()); };
  std::optional<WgmmaSelection> best;
  for (const WgmmaChoice& choice : choices_) {
    if (choice.split * choice.share > largest_cluster) continue;
    const std::optional<WgmmaSelection> candidate = evaluate(choice, weight, m, batches, for_stream);
    if (candidate && (!best || key(*candidate) < key(*best))) best = candidate;
  }
  if (!best) refuse_unplanned_weight();
  return *best;
}

WgmmaSelection WgmmaSelector::best(const WeightLayout& weight, int m, int batches, bool for_stream) const {
  const int index = (m - 1) / kChunkTokens;
  const bool tabulated = index < std::ssize(table_) && batches == batches_ && schedules_alike(weight, weight_);
  return tabulated ? (for_stream ? stream_table_ : table_)[index] : search(weight, m, batches, for_stream);
}

std::vector<WgmmaSelection> WgmmaSelector::ranked(int m) const {
  std::vector<WgmmaSelection> all;
  for (const WgmmaChoice& choice : choices_) {
    if (const std::optional<WgmmaSelection> candidate = evaluate(choice, weight_, m, batches_))
      all.push_back(*candidate);
  }
  std::ranges::sort(all, {}, &WgmmaSelection::rank_key);
  return all;
}

}  // namespace tw::gpu
