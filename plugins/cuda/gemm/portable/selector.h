// Chooses a tiled kernel. Plain host code: it needs no GPU.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/interface/plugin.h"
#include "cuda/gemm/portable/tile.h"

namespace tw::gpu {

struct TiledLimits {
  int processors = 0;
  int shared_per_processor = 0;
  int shared_per_block = 0;  // The device's or the plugin's architecture's, whichever is less.
};

struct TiledSelection {
  int index = 0;  // In the table.
  Tile tile{};
  double clocks = 0;

  [[nodiscard]] std::string name() const;
};

// What a family's kernels' names start with.
const char* kernel_prefix(int family);

class TiledSelector {
 public:
  // Fails if no kernel of the family meets the spec.
  TiledSelector(const LinearSpec& spec, int family, std::span<const Tile> tiles, const TiledLimits& limits);

  // Allocates nothing. The weight need not be the planned one. With an Ortho stream, K is divided as it is without.
  [[nodiscard]] TiledSelection best(const WeightLayout& weight, int m, int batches, bool ortho = false) const;
  // Every kernel that can serve the planned weight, the best first.
  [[nodiscard]] std::vector<TiledSelection> ranked(int m) const;
  [[nodiscard]] const std::vector<TiledSelection>& choices() const { return choices_; }

 private:
  [[nodiscard]] std::optional<TiledSelection> evaluate(TiledSelection choice, const WeightLayout& weight, int m,
                                                       int batches) const;

  WeightLayout weight_;
  int batches_;
  TiledLimits limits_;
  std::vector<TiledSelection> choices_;
};

}  // namespace tw::gpu
