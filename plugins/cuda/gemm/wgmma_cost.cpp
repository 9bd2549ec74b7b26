#include "cuda/gemm/wgmma_cost.h"

#include <algorithm>
#include <cmath>

namespace tw::gpu {
double K[] = {2.6,  190, 2.0, 175,  4.1, 3.05e6, 70e3, 6e6, 0.25, 0.3, 25e3,
              0.03, 1.5, 0.6, 0.15, 0.1, 0.02,   60e3, 0.7, 0.1,  0.02};
namespace {

// Instructions for decoding, relative to the cheapest way.
double decode_effort(const WgmmaProblem& problem) {
  const DecodeVariant variant = kDecodeVariants[plan_decode(problem.weight, problem.compute).variant];
  constexpr double kByMath[] = {1, 1, 1.2, 1.7};
  return kByMath[static_cast<int>(variant.math)] + 0.04 * (kSlabColumns / variant.span - 1) +
         (problem.compute == FloatType::kBf16 ? 0.08 : 0);
}

}  // namespace

double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& s, const WgmmaProblem& problem,
                     const GpuLimits& limits) {
  const WgmmaTile& tile = choice.tile;
  const auto at_once = [&](int resident) { return limits.resident_clusters[resident - 1][s.cluster() - 1]; };
  int together = 1;
  while (together < choice.resident && at_once(together) < s.units()) ++together;
  const int waves = ceil_div(s.units(), at_once(together));
  const int tiles = waves == 1 || s.reduces() ? waves * together : ceil_div(s.units(), at_once(1));
  const int groups = together * tile.groups;
  const int iterations = ceil_div(s.slabs(0).count, s.k_groups());
  const double stages = static_cast<double>(tiles) * iterations;
  const double blocks = static_cast<double>(s.units()) * s.cluster();

  const double slab =
      std::max(K[4] * tile.tokens, K[1] * decode_effort(problem) + K[2] * tile.tokens + K[3] / (groups * groups));
  const double compute = stages * tile.groups * slab / 1800;
  const double memory = static_cast<double>(problem.weight.bytes()) / K[5];
  const double x_bytes =
      s.x_stage_bytes * std::min(1.0, static_cast<double>(problem.m) / (s.token_tiles * tile.tokens));
  const double fetch = stages * (x_bytes + s.weight_stage_bytes) / K[6];
  const double cache = blocks * iterations * (x_bytes / s.share + s.weight_stage_bytes) / K[7];
  const double latency = waves * iterations * K[18] / (s.stages - (tile.looks_ahead ? 1 : 0));
  const auto p8 = [](double v) {
    v *= v;
    v *= v;
    return v * v;
  };
  const double loop = std::sqrt(std::sqrt(std::sqrt(p8(compute) + p8(memory) + p8(fetch) + p8(cache) + p8(latency))));
  const double power =
      K[14] * blocks * iterations * tile.groups * (tile.tokens * 4.0) / 1800 / limits.processors + K[15] * cache;

  const double tile_bytes = 4.0 * tile.groups * kSlabRows * tile.tokens;
  double finish = tiles * (K[19] + tile_bytes / 2 / K[17]);
  if (s.reduces()) {
    finish = K[8] + (s.split > 1 ? K[9] : 0) + K[11] * s.partial_sums() +
             tiles * (tile_bytes * (s.split - 1) / s.split / K[10] + K[16] * tile_bytes / 1024) +
             (waves - 1) * K[12] / together;
  }
  return K[0] + loop + power + finish + K[13] * tile.groups * slab / 1800 + K[20] * (together - 1) * loop;
}

}  // namespace tw::gpu
