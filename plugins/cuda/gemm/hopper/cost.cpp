// A roofline with several roofs. The main loop takes as long as the slowest of the resources that it uses, and a fixed
// start and the output come on top. A weight type enters only as its slab's bytes and its decoding cost.
#include "cuda/gemm/hopper/cost.h"

#include <algorithm>

#include "cuda/gemm/hopper/placement.h"
#include "cuda/gemm/shared/soft_maximum.h"

namespace tw::gpu {
namespace {

// An H100 SXM's, under load.
constexpr double kClocksPerMicrosecond = 1800;
constexpr double kMmaClocksPerToken = 2;    // For a slab's 64 rows and one panel of x, at the tensor cores' peak.
constexpr double kFp8ClocksPerToken = 3.7;  // The same where each slab is scaled, which shared memory limits.
constexpr double kFp8ExposedClocks = 40;    // Of that scaling, which it takes a third warpgroup to hide.
// A block with half an SM's warps loses more than this in a long loop of decoding, once other kernels run around it.
// The fit cannot see that, since its kernels are timed alone.
constexpr double kHalfEmptyCost = 1.02;
constexpr int kLongLoopStages = 24;
constexpr double kRereadBytes = 6.5e6;  // An eighth of L2. Smaller weights lose less by being read twice.

// The instructions for decoding a slab, relative to the cheapest decoder's.
inline double decode_cost(const WeightLayout& weight, ComputeType compute) {
  constexpr double kUnscaledCost = 1;  // Bytes are then only widened or reordered.
  if (weight.type == WeightType::kInt4) return int4_decode_cost(weight, compute);
  return weight.scales.by_rows || compute == ComputeType::kFp8 ? kUnscaledCost : info_of(weight.type).decode_cost;
}

// Unless the last tile is copied as an edge, TMA makes up its missing tokens, which is slow. M stands for the seven
// numbers below it too, and the lowest is the worst.
int made_up_tokens(const WgmmaTile& tile, const WgmmaSchedule& s, int m) {
  return tile.edge_tokens(m) != 0 ? 0 : s.token_tiles * tile.tokens - (m - kChunkTokens + 1);
}

double x_bytes(const WgmmaTile& tile, const WgmmaProblem& problem) {
  return 2.0 * tile.x_columns() * problem.weight.slabs() * problem.m * problem.batches;
}

double memory_time(const CostModel& model, const WgmmaSchedule& s, const WgmmaProblem& problem) {
  const auto bytes = static_cast<double>(problem.weight.bytes());
  const double reread = s.token_tiles > 1 && s.cluster() > 1 ? std::min(1.0, bytes / kRereadBytes) : 0;
  return bytes * problem.batches / model.memory_rate * (1 + model.reread_share * reread);
}

// Each of a GPC's clusters reads its own weights, but those with the same tokens pay for x once.
double gpc_time(const CostModel& model, const WgmmaTile& tile, const WgmmaSchedule& s, const WgmmaProblem& problem,
                const SmLoad& load, const GpcLoad& busiest) {
  const WeightLayout& weight = problem.weight;
  const int padding = weight.row_blocks() * kSlabRows - weight.n;
  const double rows = weight.n + padding * (tile.is_dense() ? model.made_up_row_cost : 1);
  const double unit_weights = rows / kSlabRows * static_cast<double>(weight.block_bytes()) / s.row_units;
  const double unit_x = x_bytes(tile, problem) / s.token_tiles / problem.batches;
  const double rounds = 1.0 * s.units() * problem.batches / load.wave_clusters;
  const double x_cost = s.cluster() == 1 && s.token_tiles > 1 ? model.lone_x_cost : 1;
  return rounds * (busiest.clusters * unit_weights + busiest.token_tiles * unit_x * x_cost) / model.gpc_rate;
}

double output_time(const CostModel& model, const WgmmaTile& tile, const WgmmaSchedule& s, const SmLoad& load) {
  const double sums_bytes = 4.0 * tile.groups * kSlabRows * tile.tokens;
  if (!s.reduces()) return load.tiles * (model.tile_time + sums_bytes / 2 / model.output_rate);
  const double transfer = sums_bytes * (s.split - 1) / s.split / model.cluster_rate + sums_bytes / model.partials_rate;
  return model.reduce_time + model.part_time * s.partial_sums() +
         load.tiles * (transfer + s.warp_chunks * model.chunk_time) +
         (load.waves - 1) * model.restart_time / load.together;
}

}  // namespace

double stage_time(const CostModel& model, const WgmmaTile& tile, const WgmmaProblem& problem, int together) {
  const double x_rows = tile.tokens * tile.panels();
  double clocks = model.dense_clocks + x_rows;
  if (!tile.is_dense()) {
    const double cost = decode_cost(problem.weight, problem.compute) + (problem.counts_patches ? model.patch_cost : 0);
    const double issue = tile.by_warps ? model.warp_decode_clocks * cost + model.warp_token_clocks * x_rows
                                       : model.decode_clocks * cost + model.token_clocks * x_rows;
    const double latency = model.group_clocks * cost + (tile.looks_ahead ? model.ahead_token_clocks * x_rows : 0);
    clocks = soft_maximum({issue, latency / (together * tile.groups)});
  }
  const double exposed = together * tile.groups < 3 ? kFp8ExposedClocks : 0;
  const double least = tile.is_fp8() ? kFp8ClocksPerToken * x_rows + exposed : kMmaClocksPerToken * x_rows;
  return tile.groups * std::max(least, clocks) / kClocksPerMicrosecond;
}

double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& s, const WgmmaProblem& problem,
                     const GpuLimits& limits, const CostModel& model) {
  const WgmmaTile& tile = choice.tile;
  const SmLoad load(choice, s, problem.batches, limits);
  const GpcLoad busiest(s, problem.batches, load, limits);
  const double tile_stages = 1.0 * s.slabs(0).count / s.k_groups();  // A part-filled one is quicker.
  const double own_stages = load.tiles * tile_stages;
  const double all_stages = tile_stages * s.units() * s.cluster() * problem.batches;
  const double row_bytes = static_cast<double>(s.x_stage_bytes) / s.token_tiles / tile.tokens;

  const double stage = stage_time(model, tile, problem, load.together);
  const double cache = all_stages * (row_bytes * problem.m / s.share + s.weight_stage_bytes) / model.cache_rate;
  const double fetch = own_stages * (row_bytes * problem.m + s.weight_stage_bytes) / model.fetch_rate;
  const double made_up = own_stages * row_bytes * made_up_tokens(tile, s, problem.m) / model.made_up_rate;
  const double in_flight = s.stages - (tile.looks_ahead ? 1 : 0);
  const double latency =
      model.fetch_latency * load.waves * tile_stages / in_flight * (s.stages == 2 ? model.two_stage_cost : 1);
  const double loop = soft_maximum({own_stages * stage, memory_time(model, s, problem), cache,
                                    gpc_time(model, tile, s, problem, load, busiest), fetch, made_up, latency});
  const double start =
      model.block_time * busiest.clusters * s.cluster() + (tile.by_warps ? model.warp_time : 0) + stage;
  const double alone = start + loop + model.turn_share * latency + output_time(model, tile, s, load);
  const bool falls_behind = !tile.is_dense() && load.together < tile.resident && own_stages >= kLongLoopStages;
  return alone * (falls_behind ? kHalfEmptyCost : 1);
}

}  // namespace tw::gpu
