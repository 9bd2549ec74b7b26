// The constants are fitted to timings on an H100 SXM, of the best candidates for layers from 1536 x 1536 to
// 57344 x 8192. They are for ranking: a rate here need not be what its name's unit can do alone.
#include "cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/gemm/soft_maximum.h"

namespace tw::gpu {
namespace {

constexpr double kClocksPerMicrosecond = 1800;
constexpr double kCopyTime = 0.029;  // Microseconds that a further copy in each stage adds.
constexpr double kMadeUpCost = 3.6;  // Of a row past the end of x, in rows that exist.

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

constexpr Model kPacked{.memory_rate = 3.45e6,
                        .cache_rate = 14.8e6,
                        .fetch_rate = 112e3,
                        .output_rate = 50.1e3,
                        .cluster_rate = 63.8e3,
                        .partials_rate = 43.9e3,
                        .launch_time = 1.92,
                        .fetch_latency = 0.99,
                        .tile_time = 0.134,
                        .reduce_time = 0.216,
                        .cluster_time = 0.126,
                        .part_time = 0.0254,
                        .restart_time = 2.29,
                        .fill_share = 0.92,
                        .mma_power_share = 0.111,
                        .cache_power_share = 0.0379,
                        .neighbour_share = 0.0285,
                        .decode_clocks = 198,
                        .token_clocks = 2.12,
                        .lone_group_clocks = 316,
                        .warp_decode_clocks = 175,
                        .warp_token_clocks = 3.02,
                        .warp_time = 1.01};

constexpr Model kInt8{.memory_rate = 3.17e6,
                      .cache_rate = 18.3e6,
                      .fetch_rate = 131e3,
                      .output_rate = 29.5e3,
                      .cluster_rate = 48.4e3,
                      .partials_rate = 35.6e3,
                      .launch_time = 2.2,
                      .fetch_latency = 1.21,
                      .tile_time = 0.157,
                      .reduce_time = 0.185,
                      .cluster_time = 0.184,
                      .part_time = 0.0119,
                      .restart_time = 1.63,
                      .fill_share = 0.781,
                      .mma_power_share = 0.0866,
                      .cache_power_share = 0.0306,
                      .neighbour_share = 0,
                      .decode_clocks = 213,
                      .token_clocks = 0.852,
                      .lone_group_clocks = 428,
                      .warp_decode_clocks = 190,
                      .warp_token_clocks = 0.852,
                      .warp_time = 0.56};

constexpr Model kDense{.memory_rate = 3.16e6,
                       .cache_rate = 17.8e6,
                       .fetch_rate = 82.4e3,
                       .output_rate = 105e3,
                       .cluster_rate = 25.3e3,
                       .partials_rate = 56.4e3,
                       .launch_time = 1.46,
                       .fetch_latency = 2.18,
                       .tile_time = 1.05,
                       .reduce_time = 0.681,
                       .cluster_time = 0.0671,
                       .part_time = 0.0114,
                       .restart_time = 1.87,
                       .fill_share = 0.287,
                       .mma_power_share = 0.105,
                       .cache_power_share = 0.0344,
                       .neighbour_share = 0.00321,
                       .reread_share = 0.399};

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

double mma_clocks(const WgmmaTile& tile) { return kMmaClocksPerToken * tile.tokens * tile.panels() / 2; }

double stage_time(const Model& model, const WgmmaTile& tile, const WgmmaProblem& problem, const Load& load) {
  if (tile.dense) {
    return tile.groups * std::max(mma_clocks(tile), kDenseReadClocks + tile.tokens) / kClocksPerMicrosecond;
  }
  const int groups = load.together * tile.groups;
  const double decode = tile.by_warps ? model.warp_decode_clocks : model.decode_clocks;
  const double each_token = tile.by_warps ? model.warp_token_clocks : model.token_clocks;
  const double issue =
      decode * decode_effort(problem) + each_token * tile.tokens + model.lone_group_clocks / (groups * groups);
  return tile.groups * std::max(mma_clocks(tile), issue) / kClocksPerMicrosecond;
}

// An edge's x comes a panel at a time.
double edge_time(const WgmmaTile& tile, const WgmmaSchedule& s, int m, const Load& load) {
  if (tile.edge_tokens(m) == 0) return 0;
  return kCopyTime * (tile.panels() * s.k_groups() - 1) * ceil_div(s.slabs(0).count, s.k_groups()) *
         std::ceil(load.waves / s.token_tiles);
}

// In a tile that is no edge, TMA makes up the missing tokens. This is their time over that of the others.
double made_up_share(const WgmmaTile& tile, const WgmmaSchedule& s, int m) {
  return tile.edge_tokens(m) != 0 ? 0 : kMadeUpCost * (s.token_tiles * tile.tokens - m) / m;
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
  const double memory = static_cast<double>(problem.weight.bytes()) * problem.batches / model.memory_rate *
                        (s.token_tiles > 1 && s.cluster() > 1 ? 1 + model.reread_share : 1);
  const double loop = soft_maximum(
      {own_stages * stage, memory, cache,
       own_stages * (x_bytes * (1 + made_up_share(tile, s, problem.m)) + s.weight_stage_bytes) / model.fetch_rate,
       load.waves * tile_stages * model.fetch_latency / (s.stages - (tile.looks_ahead ? 1 : 0))});
  const double mma = all_stages * tile.groups * mma_clocks(tile) / kClocksPerMicrosecond / limits.processors;
  return model.launch_time + (tile.by_warps ? model.warp_time : 0) + model.fill_share * stage +
         loop * (1 + model.neighbour_share * (load.together - 1)) + model.mma_power_share * mma +
         model.cache_power_share * cache + edge_time(tile, s, problem.m, load) + output_time(model, tile, s, load);
}

}  // namespace tw::gpu
