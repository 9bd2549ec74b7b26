// The constants are fitted to timings on an H100 SXM, of the best candidates for layers from 32 x 4096 to
// 57344 x 8192. They are for ranking: a rate here need not be what its name's unit can do alone.
#include "cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/gemm/soft_maximum.h"

namespace tw::gpu {
namespace {

constexpr double kClocksPerMicrosecond = 1800;
constexpr double kRereadBytes = 32e6;   // Smaller weights lose less by being read from far-apart SMs.
constexpr double kFirstReadRate = 4e6;  // Bytes of x a microsecond. It limits a layer too narrow to read x again.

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
  double restart_time;   // Of a further wave that is not persistent.
  double edge_time = 0;  // If the last of several tiles of tokens is copied as an edge.
  // Shares of other times.
  double fill_share;       // Of a stage's, before the pipeline runs.
  double mma_power_share;  // Work lowers the clock, even where it is hidden.
  double cache_power_share;
  double hold_share = 0;    // Of a stage's, during which its memory cannot be filled again.
  double made_up_share;     // Of a row of x's, for a row past its end.
  double neighbour_share;   // Of the loop's, for a second block on the SM.
  double reread_share = 0;  // Of the memory's, if several clusters read the same weights, and so from far-apart SMs.
  // Clocks of one SM to issue a packed slab.
  double decode_clocks = 0;
  double token_clocks = 0;
  double group_clocks = 0;        // What one warpgroup takes, however many others fill its waits.
  double ahead_token_clocks = 0;  // It also waits this long for each token, if it looks ahead.
  double warp_decode_clocks = 0;  // The first two, with mma.sync.
  double warp_token_clocks = 0;
  double warp_time = 0;  // Microseconds, to start and end the many warps of such a block.
};

constexpr Model kPacked{.memory_rate = 2.79e6,
                        .cache_rate = 18e6,
                        .fetch_rate = 120e3,
                        .output_rate = 45.9e3,
                        .cluster_rate = 59.6e3,
                        .partials_rate = 31.8e3,
                        .launch_time = 2.42,
                        .fetch_latency = 0.768,
                        .tile_time = 0.107,
                        .reduce_time = 0.235,
                        .cluster_time = 0.23,
                        .part_time = 0.023,
                        .restart_time = 3.02,
                        .fill_share = 0.698,
                        .mma_power_share = 0.215,
                        .cache_power_share = 0.02,
                        .hold_share = 0.846,
                        .made_up_share = 3.96,
                        .neighbour_share = 0.0271,
                        .decode_clocks = 259,
                        .token_clocks = 1.8,
                        .group_clocks = 664,
                        .ahead_token_clocks = 2.34,
                        .warp_decode_clocks = 183,
                        .warp_token_clocks = 6.47,
                        .warp_time = 1.28};

constexpr Model kInt8{.memory_rate = 3.31e6,
                      .cache_rate = 16.6e6,
                      .fetch_rate = 117e3,
                      .output_rate = 37.9e3,
                      .cluster_rate = 60.9e3,
                      .partials_rate = 47.9e3,
                      .launch_time = 2.36,
                      .fetch_latency = 0.793,
                      .tile_time = 0.0691,
                      .reduce_time = 0.276,
                      .cluster_time = 0.276,
                      .part_time = 0.0624,
                      .restart_time = 3.12,
                      .edge_time = 0.3,
                      .fill_share = 0.675,
                      .mma_power_share = 0.535,
                      .cache_power_share = 0.0223,
                      .hold_share = 0.51,
                      .made_up_share = 0.456,
                      .neighbour_share = 0.00269,
                      .decode_clocks = 209,
                      .token_clocks = 0.734,
                      .group_clocks = 494,
                      .ahead_token_clocks = 1.16,
                      .warp_decode_clocks = 199,
                      .warp_token_clocks = 0.854,
                      .warp_time = 0.536};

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
                       .made_up_share = 1,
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
  const double decode = tile.by_warps ? model.warp_decode_clocks : model.decode_clocks;
  const double each_token = tile.by_warps ? model.warp_token_clocks : model.token_clocks;
  const double effort = decode_effort(problem) + patch_clocks(problem) / decode;
  const double issue = decode * effort + each_token * tile.tokens;
  const double alone = model.group_clocks * effort + (tile.looks_ahead ? model.ahead_token_clocks * tile.tokens : 0);
  const double clocks = soft_maximum({issue, alone / (load.together * tile.groups)});
  return tile.groups * std::max(mma_clocks(tile), clocks) / kClocksPerMicrosecond;
}

// What the copies of x cost, in rows. In a tile that is no edge, TMA makes up the missing tokens, which is slow. M
// stands for the seven numbers below it too, and the lowest is the worst.
double fetched_rows(const Model& model, const WgmmaTile& tile, const WgmmaSchedule& s, int m) {
  if (tile.edge_tokens(m) != 0) return m;
  const int fewest = m - kChunkTokens + 1;
  return fewest + model.made_up_share * (s.token_tiles * tile.tokens - fewest);
}

double x_bytes(const WgmmaTile& tile, const WgmmaProblem& problem) {
  return 2.0 * tile.x_columns() * problem.weight.slabs() * problem.m * problem.batches;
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
  const double row_bytes = static_cast<double>(s.x_stage_bytes) / s.token_tiles / tile.tokens;

  const double stage = stage_time(model, tile, problem, load);
  const double cache = all_stages * (row_bytes * problem.m / s.share + s.weight_stage_bytes) / model.cache_rate;
  const double memory = memory_time(model, s, problem);
  const double first_read = x_bytes(tile, problem) / kFirstReadRate;
  const double fetch = (row_bytes * fetched_rows(model, tile, s, problem.m) + s.weight_stage_bytes) / model.fetch_rate;
  const double ring_turn = model.fetch_latency + model.hold_share * stage * load.together;
  const double turns = load.waves * tile_stages / (s.stages - (tile.looks_ahead ? 1 : 0));
  const double loop =
      soft_maximum({own_stages * stage, memory, cache, first_read, own_stages * fetch, turns * ring_turn});
  const double mma = all_stages * tile.groups * mma_clocks(tile) / kClocksPerMicrosecond / limits.processors;
  const bool ends_in_edge = s.token_tiles > 1 && tile.edge_tokens(problem.m) != 0;
  return model.launch_time + (tile.by_warps ? model.warp_time : 0) + (ends_in_edge ? model.edge_time : 0) +
         model.fill_share * stage + loop * (1 + model.neighbour_share * (load.together - 1)) +
         model.mma_power_share * mma + model.cache_power_share * cache + output_time(model, tile, s, load);
}

}  // namespace tw::gpu
