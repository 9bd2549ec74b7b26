// The constants are fitted to timings on an H100 SXM, of the best candidates for layers from 1024 x 4096 to
// 57344 x 8192. They are for ranking: a rate here need not be what its name's unit can do alone.
#include "cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <cmath>

namespace tw::gpu {
namespace {

// Clocks of one SM for one slab.
constexpr double kClocksPerMicrosecond = 1800;
constexpr double kMmaClocksPerToken = 3.88;
constexpr double kDecodeClocks = 208;
constexpr double kIssueClocksPerToken = 1.88;
constexpr double kLoneGroupClocks = 300;  // Latency that other warpgroups would hide.

// Bytes a microsecond.
constexpr double kMemoryRate = 3.33e6;
constexpr double kCacheRate = 13.3e6;
constexpr double kFetchRate = 120e3;  // Of one SM, as are the next three.
constexpr double kOutputRate = 54.5e3;
constexpr double kClusterRate = 58.6e3;
constexpr double kPartialsRate = 39.4e3;

// Microseconds.
constexpr double kLaunchTime = 1.83;
constexpr double kFetchLatency = 1.34;
constexpr double kTileTime = 0.125;
constexpr double kReduceTime = 0.225;
constexpr double kClusterTime = 0.204;
constexpr double kPartTime = 0.0166;
constexpr double kRestartTime = 1.69;  // Of a further wave that is not persistent.

// Shares of other times.
constexpr double kFillShare = 0.663;     // Of a stage's, before the pipeline runs.
constexpr double kMmaPowerShare = 0.17;  // Work lowers the clock, even where it is hidden.
constexpr double kCachePowerShare = 0.0529;
constexpr double kNeighbourShare = 0.0374;  // Of the loop's, for a second block on the SM.

// How the tiles fall on the busiest SM.
struct Load {
  int together = 1;  // Blocks at once.
  int waves = 1;
  int tiles = 1;

  Load(const WgmmaChoice& choice, const WgmmaSchedule& s, const GpuLimits& limits) {
    const auto at_once = [&](int resident) { return limits.resident_clusters[resident - 1][s.cluster() - 1]; };
    while (together < std::min(choice.resident, kMaxResident) && at_once(together) < s.units()) ++together;
    waves = ceil_div(s.units(), at_once(together));
    tiles = waves == 1 || s.reduces() ? waves * together : ceil_div(s.units(), at_once(1));
  }
};

// Instructions for decoding, relative to the cheapest way.
double decode_effort(const WgmmaProblem& problem) {
  constexpr double kByMath[] = {1, 1, 1.2, 1.7};
  const DecodeVariant variant = kDecodeVariants[plan_decode(problem.weight, problem.compute).variant];
  const int further_spans = kSlabColumns / variant.span - 1;
  return kByMath[static_cast<int>(variant.math)] + 0.04 * further_spans +
         (problem.compute == FloatType::kBf16 ? 0.08 : 0);
}

double stage_time(const WgmmaTile& tile, const WgmmaProblem& problem, const Load& load) {
  const int groups = load.together * tile.groups;
  const double issue = kDecodeClocks * decode_effort(problem) + kIssueClocksPerToken * tile.tokens +
                       kLoneGroupClocks / (groups * groups);
  return tile.groups * std::max(kMmaClocksPerToken * tile.tokens, issue) / kClocksPerMicrosecond;
}

// The largest, and somewhat more where others come close: limits never overlap perfectly.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += (time * time) * (time * time) * (time * time) * (time * time);
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

double output_time(const WgmmaTile& tile, const WgmmaSchedule& s, const Load& load) {
  const double sums_bytes = 4.0 * tile.groups * kSlabRows * tile.tokens;
  if (!s.reduces()) return load.tiles * (kTileTime + sums_bytes / 2 / kOutputRate);
  const double transfer = sums_bytes * (s.split - 1) / s.split / kClusterRate + sums_bytes / kPartialsRate;
  return kReduceTime + (s.split > 1 ? kClusterTime : 0) + kPartTime * s.partial_sums() + load.tiles * transfer +
         (load.waves - 1) * kRestartTime / load.together;
}

}  // namespace

double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& s, const WgmmaProblem& problem,
                     const GpuLimits& limits) {
  const WgmmaTile& tile = choice.tile;
  const Load load(choice, s, limits);
  const double tile_stages = ceil_div(s.slabs(0).count, s.k_groups());
  const double own_stages = load.tiles * tile_stages;
  const double all_stages = tile_stages * s.units() * s.cluster();
  const double x_bytes = static_cast<double>(s.x_stage_bytes) * problem.m / s.token_tiles / tile.tokens;

  const double stage = stage_time(tile, problem, load);
  const double cache = all_stages * (x_bytes / s.share + s.weight_stage_bytes) / kCacheRate;
  const double loop =
      soft_maximum({own_stages * stage, static_cast<double>(problem.weight.bytes()) / kMemoryRate, cache,
                    own_stages * (x_bytes + s.weight_stage_bytes) / kFetchRate,
                    load.waves * tile_stages * kFetchLatency / (s.stages - (tile.looks_ahead ? 1 : 0))});
  const double mma =
      all_stages * tile.groups * tile.tokens * kMmaClocksPerToken / kClocksPerMicrosecond / limits.processors;
  return kLaunchTime + kFillShare * stage + loop * (1 + kNeighbourShare * (load.together - 1)) + kMmaPowerShare * mma +
         kCachePowerShare * cache + output_time(tile, s, load);
}

}  // namespace tw::gpu
