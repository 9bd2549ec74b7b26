// How the hardware spreads a schedule's blocks, as far as timings and the driver's limits show it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cuda/gemm/hopper/heuristic.h"

namespace tw::gpu {

// SMs of a GPC, which share a path to L2.
inline constexpr int kUsualGpc = 16;
inline constexpr int kLargestGpc = 18;

// How the tiles fall on the busiest SM.
struct SmLoad {
  int together = 1;  // Blocks at once.
  double waves = 1;
  double tiles = 1;
  int wave_clusters = 1;  // On the whole GPU.

  SmLoad(const WgmmaChoice& choice, const WgmmaSchedule& s, int batches, const GpuLimits& limits) {
    const double units = static_cast<double>(s.units()) * batches;
    const auto at_once = [&](int resident) { return limits.resident_clusters[resident - 1][s.cluster() - 1]; };
    while (together < std::min(choice.resident, kMaxResident) && at_once(together) < units) ++together;
    wave_clusters = static_cast<int>(std::min<double>(units, at_once(together)));
    waves = std::ceil(units / wave_clusters);
    tiles = waves == 1 || s.reduces() ? waves * together : std::ceil(units / at_once(1));
  }
};

// What a wave puts on the busiest GPC. The GPCs take clusters in turn.
struct GpcLoad {
  double clusters;
  double token_tiles;  // Different ones.

  GpcLoad(const WgmmaSchedule& s, int batches, const SmLoad& load, const GpuLimits& limits) {
    const int gpcs = std::max(limits.processors / kUsualGpc, 1);
    const auto held_by = [&](int processors) { return processors * load.together / s.cluster(); };
    // An odd number of the largest clusters shows that one GPC is half the size, and drops out of the turns early.
    const bool has_half = gpcs > 1 && limits.resident_clusters[0][kMaxCluster - 1] % 2 != 0;
    const int full_turns =
        std::min(ceil_div(load.wave_clusters, gpcs), held_by(has_half ? kUsualGpc / 2 : kLargestGpc));
    const int left = std::max(load.wave_clusters - full_turns * gpcs, 0);
    clusters = full_turns + ceil_div(left, has_half ? gpcs - 1 : gpcs);
    // Clusters of one or two also go to SMs that larger ones cannot use, and so not in turn.
    const bool in_turn = s.cluster() > 2;
    if (!in_turn) clusters = std::min<double>(clusters, held_by(kLargestGpc));
    token_tiles = std::min(clusters, 1.0 * s.token_tiles * batches);
    if (!in_turn || batches > 1) return;
    // Full turns soon bring a GPC the same tokens again.
    const int width = std::min(s.token_tiles, s.stripe);
    const int repeats = std::max(full_turns - width / std::gcd(width, gpcs), 0);
    token_tiles = std::min(token_tiles, clusters - repeats);
  }
};

}  // namespace tw::gpu
