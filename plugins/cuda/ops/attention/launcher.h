// One attention kernel, loaded on a device, with the stages and the grid that suit it there.
#pragma once

#include <optional>
#include <span>

#include "cuda/ops/attention/params.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {

class AttentionLauncher {
 public:
  AttentionLauncher(const GpuDevice& device, const AttentionEntry& entry);
  // The first entry that serves the spec and fits the device.
  static std::optional<AttentionLauncher> find(const GpuDevice& device, const AttentionSpec& spec,
                                               std::span<const AttentionEntry> entries, bool takes_float8 = false);

  [[nodiscard]] const AttentionEntry& entry() const { return entry_; }
  [[nodiscard]] int blocks() const { return blocks_; }  // That run at once.
  // Up to `most`: the largest cluster that can merge `rows`, and of which `clusters` run at once on this stream.
  [[nodiscard]] int largest_cluster(int clusters, int rows, int most, void* stream) const;

  [[nodiscard]] Tiling tiling(const AttentionCall& call) const;
  // All but the dealing.
  [[nodiscard]] AttentionParams params(const AttentionCall& call) const;
  void launch(const AttentionParams& params, int grid_x, bool overlap) const;

 private:
  [[nodiscard]] Launch shape(void* stream) const;

  AttentionEntry entry_;
  int stages_ = 0;
  int blocks_ = 0;
  Kernel kernel_;
  int resident_clusters_[kMostClusterSplits + 1] = {};  // By their size.
};

// Whether a kernel that `takes_float8` can read both caches.
bool is_contiguous(const AttentionCall& call);

}  // namespace tw::gpu
