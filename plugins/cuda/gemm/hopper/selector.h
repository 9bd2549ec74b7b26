// Chooses a plan's kernel for each M: the candidate whose estimated time is least.
#pragma once

#include <tuple>
#include <vector>

#include "common/ops/linear.h"
#include "cuda/gemm/hopper/heuristic.h"

namespace tw::gpu {

struct WgmmaSelection {
  WgmmaChoice choice;
  WgmmaSchedule schedule;
  double time = 0;

  // No two are equal, so that every way of searching finds the same best.
  [[nodiscard]] auto rank_key() const {
    return std::tuple(time, choice.tile_index, choice.resident, choice.k_shift, choice.split, choice.share);
  }
};

class WgmmaSelector {
 public:
  // Fails if no kernel meets the spec.
  WgmmaSelector(const LinearSpec& spec, std::span<const WgmmaTile> tiles, const GpuLimits& limits);

  // Allocates nothing. The weight need not be the planned one. `for_stream` counts the work of an Ortho stream,
  // and avoids kernels that one starves.
  [[nodiscard]] WgmmaSelection best(const WeightLayout& weight, int m, int batches, bool for_stream = false) const;
  // The same, without the table, among the kernels whose clusters have at most so many blocks.
  [[nodiscard]] WgmmaSelection search(const WeightLayout& weight, int m, int batches, bool for_stream,
                                      int largest_cluster = kMaxCluster) const;
  // Every kernel that can serve the planned weight and batches, the best first.
  [[nodiscard]] std::vector<WgmmaSelection> ranked(int m) const;
  // Whether an Ortho stream would leave this kernel too few pipeline stages.
  [[nodiscard]] bool starves(const WgmmaSelection& selection, const WeightLayout& weight) const;
  [[nodiscard]] const GpuLimits& limits() const { return limits_; }

 private:
  [[nodiscard]] std::optional<WgmmaSelection> evaluate(const WgmmaChoice& choice, const WeightLayout& weight, int m,
                                                       int batches, bool for_stream = false) const;

  WeightLayout weight_;
  int batches_;
  ComputeType compute_;
  GpuLimits limits_;
  std::vector<WgmmaChoice> choices_;
  // For the planned weight and each multiple of 8 rows, while runs are short.
  std::vector<WgmmaSelection> table_;
  std::vector<WgmmaSelection> stream_table_;
};

}  // namespace tw::gpu
