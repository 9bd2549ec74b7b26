// Chooses the Hopper kernel of a grouped product, and divides its shared memory. Plain host code: it needs no GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/ops/linear.h"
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
  double microseconds = 0;

  [[nodiscard]] std::string name() const;
};

class GroupedSelector {
 public:
  // Fails if none of the manifest's tiles meets the spec.
  GroupedSelector(const LinearSpec& spec, std::span<const WgmmaTile> tiles, const GpuLimits& limits);

  // Allocates nothing. The weight need not be the planned one.
  [[nodiscard]] GroupedSchedule best(const WeightLayout& weight, ExpertLoad load) const;
  // Every kernel that can serve the weight, the best first.
  [[nodiscard]] std::vector<GroupedSchedule> ranked(const WeightLayout& weight, ExpertLoad load) const;
  [[nodiscard]] const std::vector<WgmmaChoice>& choices() const { return choices_; }
  [[nodiscard]] const GpuLimits& limits() const { return limits_; }

 private:
  GpuLimits limits_;
  std::vector<WgmmaChoice> choices_;
};

}  // namespace tw::gpu
