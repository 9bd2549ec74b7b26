// Chooses the Hopper kernel of a grouped product, and divides its shared memory. Plain host code: it needs no GPU.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "cuda/gemm/hopper/heuristic.h"
#include "cuda/gemm/shared/tile_list.h"

namespace tw::gpu {

// If a block's warpgroups divide K, its tiles have at most this many tokens.
inline constexpr int kDividedTokens = 16;
inline constexpr int kDividedPartBytes = kDividedTokens * kBandRows * 4;  // One warp's sums.

struct GroupedSchedule {
  int tile_index = 0;
  WgmmaTile tile{};
  TileCut cut;
  WgmmaSchedule schedule;  // The grid is persistent, with a block on each SM and no clusters.

  [[nodiscard]] std::string name() const;
};

struct GroupedProblem {
  WeightLayout weight;
  ExpertLoad load;
  bool batch_invariant = false;
};

// `tiles` all serve the weight. Empty if none fits.
std::optional<GroupedSchedule> choose_grouped(std::span<const WgmmaTile> tiles, const GroupedProblem& problem,
                                              const GpuLimits& limits);

}  // namespace tw::gpu
