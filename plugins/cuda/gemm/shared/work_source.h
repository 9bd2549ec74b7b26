// Where a block's tiles come from. A kernel asks its work source for the next tile, and knows nothing of how the work
// was divided, so a new schedule reuses the kernels' loaders, main loops and epilogues.
#pragma once

#include <concepts>

#include "common/util/range.h"

namespace tw::gpu {

struct TileIndex {
  int rows;  // These two are in units of tiles.
  int tokens;
  // A tile of a grouped product has these in place of `tokens`: it may start at any row of x, and be narrower.
  int expert = 0;
  Range own{0, 0};

  [[nodiscard]] TW_HOST_DEVICE int first_token(int tile_tokens) const { return tokens * tile_tokens + own.first; }
};

// Each warp of a block makes its own from the kernel's parameter, and all get the same tiles. In a linear layer that
// is one at least.
template <typename T, typename Params>
concept WorkSource = std::constructible_from<T, const Params&> && requires(T work) {
  { work.has_tile() } -> std::same_as<bool>;
  { work.tile() } -> std::same_as<TileIndex>;
  work.advance();
};

}  // namespace tw::gpu
