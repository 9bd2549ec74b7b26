#include "cuda/gemm/hopper/grouped_schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "common/util/error.h"
#include "cuda/copy/ring.h"
#include "cuda/gemm/hopper/cost.h"
#include "cuda/gemm/shared/refusals.h"
#include "cuda/gemm/shared/soft_maximum.h"

namespace tw::gpu {
namespace {

// The step is the distance between the two widest loops, so that an expert of several tiles fills those exactly.
TileCut cut_for(const WgmmaTile& tile, int tokens) {
  const int index = tile.width_index(tokens);
  const int step = index == 0 ? tokens : tokens - tile.widths[index - 1];
  return {tokens, std::countr_zero(static_cast<unsigned>(step))};
}

std::optional<GroupedSchedule> schedule_for(const WgmmaChoice& choice, const WeightLayout& weight,
                                            const GpuLimits& limits) {
  const WgmmaTile& tile = choice.tile;
  const int k_shift = choice.k_shift;
  WgmmaSchedule s{.groups = tile.groups, .k_shift = k_shift, .row_blocks = tile.groups >> k_shift};
  const int tokens = s.reduces() ? kDividedTokens : tile.tokens;
  if (s.k_groups() > weight.slabs() || tile.widths[tile.width_index(tokens)] != tokens) return std::nullopt;
  s.row_units = ceil_div(weight.row_blocks(), s.row_blocks);
  s.slabs_each = weight.slabs();
  s.x_stage_bytes = tile.with_tokens(tokens).x_slab_bytes() << k_shift;
  s.weight_stage_bytes = tile.groups * weight.slab_bytes();
  const int stage_bytes = s.x_stage_bytes + s.weight_stage_bytes;
  // Tiles use two sets in turn, which saves a barrier.
  const int partials_bytes = 2 * (tile.groups - s.row_blocks) * kGroupWarps * kDividedPartBytes;
  const int fitting = (limits.shared_per_block(1) - kBarrierBytes - partials_bytes) / stage_bytes;
  // A further stage covers the pause between two tiles.
  s.stages = std::min({fitting, wanted_stages(tile, weight, 1, false) + 1, kMaxStages});
  if (s.stages < 2) return std::nullopt;
  s.weights_offset = kBarrierBytes + s.stages * s.x_stage_bytes;
  s.partials_offset = kBarrierBytes + s.stages * stage_bytes;
  // Overlapped blocks start on whichever SMs are free first. Unless they take over half of one, two would share it.
  s.shared_bytes = std::max(s.partials_offset + partials_bytes, limits.shared_per_block(2) + 128);
  return GroupedSchedule{choice.tile_index, tile, cut_for(tile, tokens), s};
}

// In microseconds, by the linear layer's cost model.
double estimate_time(const GroupedSchedule& choice, const WeightLayout& weight, ExpertLoad load,
                     const GpuLimits& limits) {
  // Experts of four sizes stand for all: the middles of a normal distribution's quarters. Real routers are less even
  // than chance would be, hence the least spread.
  constexpr double kDeviations[] = {-1.15, -0.32, 0.32, 1.15};
  constexpr double kLeastSpread = 0.25;
  constexpr CostModel kModel;
  const WgmmaTile& tile = choice.tile;
  const WgmmaSchedule& s = choice.schedule;
  const double further = load.tokens - 1;
  const double spread = std::max(std::sqrt(further), kLeastSpread * further);
  const double latency = kModel.fetch_latency / (s.stages - 1);
  double tiles = 0;
  double time = 0;
  for (const double deviation : kDeviations) {
    const int count = std::max(static_cast<int>(std::lround(load.tokens + deviation * spread)), 1);
    const int width = tile.widths[tile.width_index(ceil_div(count, choice.cut.tiles(count)))];
    const double stage = stage_time(kModel, tile.with_tokens(width), {weight, tile.compute}, 1);
    const double output = kModel.tile_time + 2.0 * width * s.row_blocks * kSlabRows / kModel.output_rate;
    tiles += choice.cut.tiles(count);
    time += choice.cut.tiles(count) * (ceil_div(s.slabs_each, s.k_groups()) * std::max(stage, latency) + output);
  }
  const double units = tiles / std::size(kDeviations) * load.experts * s.row_units;
  const double memory = load.experts * static_cast<double>(weight.bytes()) / kModel.memory_rate;
  return soft_maximum({time / tiles * std::ceil(units / limits.processors), memory});
}

std::optional<GroupedSchedule> evaluate(const WgmmaChoice& choice, const WeightLayout& weight, ExpertLoad load,
                                        const GpuLimits& limits) {
  std::optional<GroupedSchedule> own = schedule_for(choice, weight, limits);
  if (own) own->microseconds = estimate_time(*own, weight, load, limits);
  return own;
}

}  // namespace

std::string GroupedSchedule::name() const {
  return text("wgmma_grouped", tile.is_dense() ? "_dense" : "", tile.is_a8() ? "_a8" : "", "_m", cut.tokens, "_n",
              schedule.row_blocks * kSlabRows, "_w", tile.groups);
}

GroupedSelector::GroupedSelector(const LinearSpec& spec, std::span<const WgmmaTile> tiles, const GpuLimits& limits)
    : limits_(limits) {
  for (int index = 0; index < std::ssize(tiles); ++index) {
    const WgmmaTile& tile = tiles[index];
    if (tile.weight != spec.weight.type || tile.compute != spec.compute) continue;
    const int most_shift = spec.batch_invariant ? 0 : std::countr_zero(static_cast<unsigned>(tile.groups));
    for (int k_shift = 0; k_shift <= most_shift; ++k_shift) {
      const WgmmaChoice choice{index, tile, k_shift};
      const std::optional<GroupedSchedule> planned = schedule_for(choice, spec.weight, limits);
      if (spec.kernel == nullptr || (planned && planned->name() == spec.kernel)) choices_.push_back(choice);
    }
  }
  if (choices_.empty()) refuse_plan(spec, "tuned");
}

GroupedSchedule GroupedSelector::best(const WeightLayout& weight, ExpertLoad load) const {
  std::optional<GroupedSchedule> best;
  for (const WgmmaChoice& choice : choices_) {
    const std::optional<GroupedSchedule> own = evaluate(choice, weight, load, limits_);
    if (own && (!best || own->microseconds < best->microseconds)) best = own;
  }
  if (!best) refuse_unplanned_weight();
  return *best;
}

std::vector<GroupedSchedule> GroupedSelector::ranked(const WeightLayout& weight, ExpertLoad load) const {
  std::vector<GroupedSchedule> all;
  for (const WgmmaChoice& choice : choices_) {
    if (const std::optional<GroupedSchedule> own = evaluate(choice, weight, load, limits_)) all.push_back(*own);
  }
  // Ties fall as they do in `best`.
  std::ranges::sort(all, {}, [](const GroupedSchedule& own) {
    return std::tuple(own.microseconds, own.tile_index, own.schedule.k_shift);
  });
  return all;
}

}  // namespace tw::gpu
