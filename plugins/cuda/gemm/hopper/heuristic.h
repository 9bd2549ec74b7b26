// The candidates for a problem: each pairs a tile of the manifest with a way to divide the work, such as split-K or
// multicast. This is plain host code, and needs no GPU.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "cuda/gemm/hopper/schedule.h"
#include "cuda/gemm/hopper/tile.h"
#include "cuda/weight_types/decode_plan.h"

namespace tw::gpu {

inline constexpr int kMaxResident = 2;

struct GpuLimits {
  int processors = 0;
  int shared_per_processor = 0;  // Bytes, of which each block loses 1 KB to the system.
  // [blocks on an SM - 1][cluster size - 1]: how many clusters run at once. Uneven GPCs make it less than a quotient.
  int resident_clusters[kMaxResident][kMaxCluster] = {};

  [[nodiscard]] int shared_per_block(int resident) const {
    return shared_per_processor / resident / 1024 * 1024 - 1024;
  }
};

struct WgmmaProblem {
  WeightLayout weight;
  ComputeType compute = ComputeType::kF16;
  int m = 0;
  int batches = 1;
  bool counts_patches = false;  // Of an Ortho stream.
};

// A kernel as users see it: it has a name, and can serve any M.
struct WgmmaChoice {
  int tile_index = 0;
  WgmmaTile tile{};
  int k_shift = 0;
  int split = 1;
  int share = 1;
  int resident = 1;  // Blocks that share an SM's shared memory.

  [[nodiscard]] std::string name() const;
  // Whether a row's order of additions is that of every other such choice.
  [[nodiscard]] bool keeps_k_whole() const { return split == 1 && k_shift == 0; }
};

// Of the ring, if `blocks` share an SM and there is room.
int wanted_stages(const WgmmaTile& tile, const WeightLayout& weight, int blocks, bool corrected);

// Empty if the choice does not fit the device or the problem.
std::optional<WgmmaSchedule> make_schedule(const WgmmaChoice& choice, const WgmmaProblem& problem,
                                           const GpuLimits& limits);

// What a plan cannot know of a run.
struct RunNeeds {
  int cell_bytes = 0;  // Of an Ortho stream.
  bool overlap = false;
};

// Makes room in the ring for a stream's cells, or beside it for an overlapping kernel. The division of the work stays
// as it is, and so do the bits where the stream adds nothing.
WgmmaSchedule with_ring_for(RunNeeds needs, const WgmmaChoice& choice, WgmmaSchedule s, const WeightLayout& weight,
                            const GpuLimits& limits);

template <typename Visit>
void for_each_choice(std::span<const WgmmaTile> tiles, const Visit& visit) {
  const auto visit_schedules = [&](int index, const WgmmaTile& tile) {
    for (int resident = 1; resident <= tile.resident; ++resident) {
      if (tile.can_share()) visit(WgmmaChoice{index, tile, 0, 1, 2, resident});
      for (int k_shift = 0; tile.groups % (1 << k_shift) == 0; ++k_shift) {
        for (int split = 1; split <= kMaxCluster; ++split) visit(WgmmaChoice{index, tile, k_shift, split, 1, resident});
      }
    }
  };
  for (int index = 0; index < std::ssize(tiles); ++index) {
    const WgmmaTile& tile = tiles[index];
    for (int groups = tile.fewest_groups != 0 ? tile.fewest_groups : tile.groups; groups <= tile.groups; ++groups)
      visit_schedules(index, tile.with_groups(groups));
  }
}

}  // namespace tw::gpu
