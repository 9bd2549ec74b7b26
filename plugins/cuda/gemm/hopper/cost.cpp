#include "cuda/gemm/hopper/cost.h"

#include <algorithm>

#include "cuda/gemm/hopper/cost_model.h"
#include "cuda/gemm/hopper/placement.h"
#include "cuda/gemm/shared/soft_maximum.h"

namespace tw::gpu {
namespace {

constexpr double kClocksPerMicrosecond = 1800;
constexpr double kRereadBytes = 6.5e6;  // Smaller weights lose less by being read from far-apart SMs.
constexpr double kFirstReadRate = 4e6;  // Bytes of x a microsecond. It limits a layer too narrow to read x again.

// Clocks of one SM for one slab.
constexpr double kMmaClocksPerToken = 3.88;
constexpr double kDenseReadClocks = 130;  // For its weights to enter and leave shared memory.

// Of one SM for one slab of an Ortho stream. They are fitted apart for few tokens, where memory hides much of them.
double patch_clocks(const WgmmaProblem& problem) {
  if (!problem.counts_patches) return 0;
  return problem.m <= 32 ? 40 : 100;
}

double mma_clocks(const WgmmaTile& tile) { return kMmaClocksPerToken * tile.tokens * tile.panels() / 2; }

double stage_time(const CostModel& model, const WgmmaTile& tile, const WgmmaProblem& problem, const SmLoad& load) {
  if (tile.is_dense()) {
    return tile.groups * std::max(mma_clocks(tile), kDenseReadClocks + tile.tokens) / kClocksPerMicrosecond;
  }
  const double decode = tile.by_warps ? model.warp_decode_clocks : model.decode_clocks;
  const double each_token = tile.by_warps ? model.warp_token_clocks : model.token_clocks;
  const double effort = decode_cost(problem.weight, problem.compute) + patch_clocks(problem) / decode;
  const double issue = decode * effort + each_token * tile.tokens;
  const double alone = model.group_clocks * effort + (tile.looks_ahead ? model.ahead_token_clocks * tile.tokens : 0);
  const double clocks = soft_maximum({issue, alone / (load.together * tile.groups)});
  return tile.groups * std::max(mma_clocks(tile), clocks) / kClocksPerMicrosecond;
}

// What the copies of x cost, in rows. In a tile that is no edge, TMA makes up the missing tokens, which is slow. M
// stands for the seven numbers below it too, and the lowest is the worst.
double fetched_rows(const CostModel& model, const WgmmaTile& tile, const WgmmaSchedule& s, int m) {
  if (tile.edge_tokens(m) != 0) return m;
  const int fewest = m - kChunkTokens + 1;
  return fewest + model.made_up_share * (s.token_tiles * tile.tokens - fewest);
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
  const double rows = 1.0 * weight.row_blocks() * kSlabRows;
  const double paid_rows = tile.is_dense() ? weight.n + model.made_up_weight_share * (rows - weight.n) : rows;
  const double unit_weights = paid_rows / kSlabRows * weight.slabs() * weight.slab_bytes() / s.row_units;
  const double unit_x = x_bytes(tile, problem) / s.token_tiles / problem.batches;
  const double rounds = 1.0 * s.units() * problem.batches / load.wave_clusters;
  return rounds * (busiest.clusters * unit_weights + busiest.token_tiles * unit_x) / model.gpc_rate;
}

double output_time(const CostModel& model, const WgmmaTile& tile, const WgmmaSchedule& s, const SmLoad& load) {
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
  const CostModel& model = cost_model_of(tile);
  const SmLoad load(choice, s, problem.batches, limits);
  const GpcLoad busiest(s, problem.batches, load, limits, model.crowd_share);
  const double tile_stages = 1.0 * s.slabs(0).count / s.k_groups();  // A part-filled one is quicker.
  const double own_stages = load.tiles * tile_stages;
  const double all_stages = tile_stages * s.units() * s.cluster() * problem.batches;
  const double row_bytes = static_cast<double>(s.x_stage_bytes) / s.token_tiles / tile.tokens;

  const double stage = stage_time(model, tile, problem, load);
  const double cache = all_stages * (row_bytes * problem.m / s.share + s.weight_stage_bytes) / model.cache_rate;
  const double memory = memory_time(model, s, problem);
  const double first_read = x_bytes(tile, problem) / kFirstReadRate;
  const double gpc = gpc_time(model, tile, s, problem, load, busiest);
  const double fetch = (row_bytes * fetched_rows(model, tile, s, problem.m) + s.weight_stage_bytes) / model.fetch_rate;
  const double ring_turn = model.fetch_latency + model.hold_share * stage * load.together;
  const double turns = load.waves * tile_stages / (s.stages - (tile.looks_ahead ? 1 : 0));
  const double loop =
      soft_maximum({own_stages * stage, memory, cache, first_read, gpc, own_stages * fetch, turns * ring_turn});
  const double mma = all_stages * tile.groups * mma_clocks(tile) / kClocksPerMicrosecond / limits.processors;
  const bool ends_in_edge = s.token_tiles > 1 && tile.edge_tokens(problem.m) != 0;
  const double start = model.launch_time + model.block_time * busiest.clusters * s.cluster() +
                       (tile.by_warps ? model.warp_time : 0) + (ends_in_edge ? model.edge_time : 0);
  return start + model.fill_share * stage + model.turn_share * turns * ring_turn +
         loop * (1 + model.neighbour_share * (load.together - 1)) + model.mma_power_share * mma +
         model.cache_power_share * cache + output_time(model, tile, s, load);
}

}  // namespace tw::gpu
