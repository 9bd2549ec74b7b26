// The constants are fitted to timings on an H100 SXM, of the best candidates for layers from 1536 x 1536 to
// 57344 x 8192. They are for ranking: a rate here need not be what its name's unit can do alone.
#include "cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/gemm/soft_maximum.h"

namespace tw::gpu {
namespace {

constexpr double kClocksPerMicrosecond = 1800;
constexpr double kRereadBytes = 32e6;  // Smaller weights lose less by being read from far-apart SMs.
constexpr double kMadeUpCost = 3.6;    // Of a row past the end of x, in rows that exist.

// Clocks of one SM for one slab.
constexpr double kMmaClocksPerToken = 3.88;
constexpr double kDenseReadClocks = 130;  // For its weights to enter and leave shared memory.

// What is fitted for each kind of weight.
struct Model {
  // Bytes a microsecond.
  double memory_rate;
  double cache_rate;
  double fetch_rate;  // Of one SM, as are the next three.
  double output_rate;
  double cluster_rate;
  double partials_rate;
  // Microseconds.
  double launch_time;
  double fetch_latency;
  double tile_time;
  double reduce_time;
  double cluster_time;
  double part_time;
  double restart_time;  // Of a further wave that is not persistent.
  // Shares of other times.
  double fill_share;       // Of a stage's, before the pipeline runs.
  double mma_power_share;  // Work lowers the clock, even where it is hidden.
  double cache_power_share;
  double neighbour_share;   // Of the loop's, for a second block on the SM.
  double reread_share = 0;  // Of the memory's, if several clusters read the same weights, and so from far-apart SMs.
  // Clocks of one SM to issue a packed slab.
  double decode_clocks = 0;
  double token_clocks = 0;
  double lone_group_clocks = 0;   // Latency that other warpgroups would hide.
  double warp_decode_clocks = 0;  // The first two, with mma.sync.
  double warp_token_clocks = 0;
  double warp_time = 0;  // Microseconds, to start and end the many warps of such a block.
};

constexpr Model kPacked{.memory_rate = 3.38e6,
                        .cache_rate = 25.8e6,
                        .fetch_rate = 103e3,
                        .output_rate = 25.3e3,
                        .cluster_rate = 105e3,
                        .partials_rate = 25.6e3,
                        .launch_time = 1.7,
                        .fetch_latency = 1.22,
                        .tile_time = 0.183,
                        .reduce_time = 0.19,
                        .cluster_time = 0.327,
                        .part_time = 0.0311,
                        .restart_time = 2.09,
                        .fill_share = 1.04,
                        .mma_power_share = 0.0685,
                        .cache_power_share = 0.0315,
                        .neighbour_share = 0.0808,
                        .decode_clocks = 228,
                        .token_clocks = 1.77,
                        .lone_group_clocks = 296,
                        .warp_decode_clocks = 208,
                        .warp_token_clocks = 2.89,
                        .warp_time = 1.94};

constexpr Model kInt8{.memory_rate = 3.04e6,
                      .cache_rate = 15.2e6,
                      .fetch_rate = 134e3,
                      .output_rate = 23.1e3,
                      .cluster_rate = 51.8e3,
                      .partials_rate = 35.7e3,
                      .launch_time = 2.26,
                      .fetch_latency = 0.971,
                      .tile_time = 0.15,
                      .reduce_time = 0.193,
                      .cluster_time = 0.13,
                      .part_time = 0.0154,
                      .restart_time = 2.31,
                      .fill_share = 0.766,
                      .mma_power_share = 0.116,
                      .cache_power_share = 0.0285,
                      .neighbour_share = 0,
                      .decode_clocks = 196,
                      .token_clocks = 0.706,
                      .lone_group_clocks = 282,
                      .warp_decode_clocks = 204,
                      .warp_token_clocks = 0.856,
                      .warp_time = 0.612};

constexpr Model kDense{.memory_rate = 3.18e6,
                       .cache_rate = 12.6e6,
                       .fetch_rate = 104e3,
                       .output_rate = 80.7e3,
                       .cluster_rate = 25.3e3,
                       .partials_rate = 94.9e3,
                       .launch_time = 0.947,
                       .fetch_latency = 2.01,
                       .tile_time = 0.691,
                       .reduce_time = 1.46,
                       .cluster_time = 0.0503,
                       .part_time = 0.0104,
                       .restart_time = 2.36,
                       .fill_share = 0.26,
                       .mma_power_share = 0.182,
                       .cache_power_share = 0.0343,
                       .neighbour_share = 0.00538,
                       .reread_share = 0.356};

const Model& model_of(const WgmmaTile& tile) {
  if (tile.dense) return kDense;
  return tile.int8 ? kInt8 : kPacked;
}

// How the tiles fall on the busiest SM.
struct Load {
  int together = 1;  // Blocks at once.
  double waves = 1;
  double tiles = 1;

  Load(const WgmmaChoice& choice, const WgmmaSchedule& s, int batches, const GpuLimits& limits) {
    const double units = static_cast<double>(s.units()) * batches;
    const auto at_once = [&](int resident) { return limits.resident_clusters[resident - 1][s.cluster() - 1]; };
    while (together < std::min(choice.resident, kMaxResident) && at_once(together) < units) ++together;
    waves = std::ceil(units / at_once(together));
    tiles = waves == 1 || s.reduces() ? waves * together : std::ceil(units / at_once(1));
  }
};

// Instructions for decoding, relative to the cheapest way.
double decode_effort(const WgmmaProblem& problem) {
  constexpr double kByMath[] = {1, 1, 1.2, 1.7};
  const DecodeVariant variant = kDecodeVariants[plan_decode(problem.weight, problem.compute).variant];
  const int further_spans = kSlabColumns / variant.span - 1;
  return kByMath[static_cast<int>(variant.math)] + 0.04 * further_spans +
         (problem.compute == ValueType::kBf16 ? 0.08 : 0);
}

// Of one SM for one slab of an Ortho stream. They are fitted apart for few tokens, where memory hides much of them.
double patch_clocks(const WgmmaProblem& problem) {
  if (!problem.counts_patches) return 0;
  return problem.m <= 32 ? 40 : 100;
}

double mma_clocks(const WgmmaTile& tile) { return kMmaClocksPerToken * tile.tokens * tile.panels() / 2; }

double stage_time(const Model& model, const WgmmaTile& tile, const WgmmaProblem& problem, const Load& load) {
  if (tile.dense) {
    return tile.groups * std::max(mma_clocks(tile), kDenseReadClocks + tile.tokens) / kClocksPerMicrosecond;
  }
  const int groups = load.together * tile.groups;
  const double decode = tile.by_warps ? model.warp_decode_clocks : model.decode_clocks;
  const double each_token = tile.by_warps ? model.warp_token_clocks : model.token_clocks;
  const double patch = patch_clocks(problem);
  const double issue =
      decode * decode_effort(problem) + patch + each_token * tile.tokens + model.lone_group_clocks / (groups * groups);
  return tile.groups * std::max(mma_clocks(tile), issue) / kClocksPerMicrosecond;
}

// In a tile that is no edge, TMA makes up the missing tokens. This is their time over that of the others.
double made_up_share(const WgmmaTile& tile, const WgmmaSchedule& s, int m) {
  return tile.edge_tokens(m) != 0 ? 0 : kMadeUpCost * (s.token_tiles * tile.tokens - m) / m;
}

double memory_time(const Model& model, const WgmmaSchedule& s, const WgmmaProblem& problem) {
  const auto bytes = static_cast<double>(problem.weight.bytes());
  const double reread = s.token_tiles > 1 && s.cluster() > 1 ? std::min(1.0, bytes / kRereadBytes) : 0;
  return bytes * problem.batches / model.memory_rate * (1 + model.reread_share * reread);
}

double output_time(const Model& model, const WgmmaTile& tile, const WgmmaSchedule& s, const Load& load) {
  const double sums_bytes = 4.0 * tile.groups * kSlabRows * tile.tokens;
  if (!s.reduces()) return load.tiles * (model.tile_time + sums_bytes / 2 / model.output_rate);
  const double transfer = sums_bytes * (s.split - 1) / s.split / model.cluster_rate + sums_bytes / model.partials_rate;
  return model.reduce_time + (s.split > 1 ? model.cluster_time : 0) + model.part_time * s.partial_sums() +
         load.tiles * transfer + (load.waves - 1) * model.restart_time / load.together;
}

}  // namespace

double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& s, const WgmmaProblem& problem,
                     const GpuLimits& limits) {
  const WgmmaTile& tile = choice.tile;
  const Model& model = model_of(tile);
  const Load load(choice, s, problem.batches, limits);
  const double tile_stages = ceil_div(s.slabs(0).count, s.k_groups());
  const double own_stages = load.tiles * tile_stages;
  const double all_stages = tile_stages * s.units() * s.cluster() * problem.batches;
  const double x_bytes = static_cast<double>(s.x_stage_bytes) * problem.m / s.token_tiles / tile.tokens;

  const double stage = stage_time(model, tile, problem, load);
  const double cache = all_stages * (x_bytes / s.share + s.weight_stage_bytes) / model.cache_rate;
  const double memory = memory_time(model, s, problem);
  const double loop = soft_maximum(
      {own_stages * stage, memory, cache,
       own_stages * (x_bytes * (1 + made_up_share(tile, s, problem.m)) + s.weight_stage_bytes) / model.fetch_rate,
       load.waves * tile_stages * model.fetch_latency / (s.stages - (tile.looks_ahead ? 1 : 0))});
  const double mma = all_stages * tile.groups * mma_clocks(tile) / kClocksPerMicrosecond / limits.processors;
  return model.launch_time + (tile.by_warps ? model.warp_time : 0) + model.fill_share * stage +
         loop * (1 + model.neighbour_share * (load.together - 1)) + model.mma_power_share * mma +
         model.cache_power_share * cache + output_time(model, tile, s, load);
}

}  // namespace tw::gpu
