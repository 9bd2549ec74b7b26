// Where a block's tiles come from. A kernel asks its work source for the next tile, and knows nothing of how the work
// was divided, so a new schedule reuses the kernels' loaders, main loops and epilogues.
#pragma once

#include <concepts>

namespace tw::gpu {

// In units of tiles.
struct TileIndex {
  int rows;
  int tokens;
};

// Each warp of a block makes its own from the kernel's parameter, and all get the same tiles: one at least.
template <typename T, typename Params>
concept WorkSource = std::constructible_from<T, const Params&> && requires(T work) {
  { work.has_tile() } -> std::same_as<bool>;
  { work.tile() } -> std::same_as<TileIndex>;
  work.advance();
};

}  // namespace tw::gpu
