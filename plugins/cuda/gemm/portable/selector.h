// Chooses a portable kernel. Plain host code: it needs no GPU.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/ops/linear.h"
#include "cuda/gemm/portable/tile.h"

namespace tw::gpu {

struct PortableLimits {
  int processors = 0;
  int shared_per_processor = 0;
  int shared_per_block = 0;  // The device's or the plugin's architecture's, whichever is less.
};

struct PortableSelection {
  int index = 0;  // In the table.
  Tile tile{};
  int parts = 1;  // Blocks that divide a tile's K.
  double clocks = 0;

  [[nodiscard]] std::string name() const;
  // Of every part but the last.
  [[nodiscard]] int part_slabs(const WeightLayout& weight) const {
    return round_up(ceil_div(weight.slabs(), parts), tile.k_warps);
  }
};

// What a family's kernels' names start with.
const char* kernel_prefix(int family);

// The family that the spec's type, its family or its kernel's name asks for. Else the tuned one.
int choose_family(const LinearSpec& spec);

// The standard family rounds its operands as the mode says, and then multiplies them in FP32.
constexpr ComputeType multiplied_in(int family, ComputeType mode) {
  return family == TW_FAMILY_STANDARD && !is_quantized(mode) ? ComputeType::kF32 : mode;
}

class PortableSelector {
 public:
  // Fails if no kernel of the family meets the spec.
  PortableSelector(const LinearSpec& spec, int family, std::span<const Tile> tiles, const PortableLimits& limits);

  // Allocates nothing. The weight need not be the planned one. With an Ortho stream, K is divided as it is without.
  [[nodiscard]] PortableSelection best(const WeightLayout& weight, int m, int batches, bool ortho = false) const;
  // Every kernel that can serve the weight, or the planned one, the best first.
  [[nodiscard]] std::vector<PortableSelection> ranked(const WeightLayout& weight, int m, int batches) const;
  [[nodiscard]] std::vector<PortableSelection> ranked(int m) const { return ranked(weight_, m, batches_); }
  [[nodiscard]] const std::vector<PortableSelection>& choices() const { return choices_; }
  // Of the workspace, for partial sums.
  [[nodiscard]] int64_t partial_bytes() const { return partial_bytes_; }

 private:
  [[nodiscard]] std::optional<PortableSelection> evaluate(PortableSelection choice, const WeightLayout& weight, int m,
                                                          int batches) const;

  [[nodiscard]] bool can_divide(const PortableSelection& choice, const WeightLayout& weight, int m, int batches) const;

  WeightLayout weight_;
  int batches_;
  PortableLimits limits_;
  bool is_named_;
  int64_t partial_bytes_ = 0;
  std::vector<PortableSelection> choices_;
};

}  // namespace tw::gpu
