// One row of the tile table of TW_PLUGIN, the architecture that is being built.
#include "cuda/gemm/portable/kernel.cuh"
#include "cuda/plugin/table.h"

namespace tw::TW_PLUGIN {

// Named, so that a profiler can tell the kernels apart.
template <int kIndex>
struct TiledConfig {  // NOLINT(misc-use-internal-linkage)
  static constexpr gpu::Tile kTile = kTiles[kIndex];
  static constexpr bool kBf16 = kArchitecture.has_bf16();
};

template <int kIndex>
gpu::TileEntry tile_entry() {
  return gpu::tiled_entry<TiledConfig<kIndex>>();
}

template gpu::TileEntry tile_entry<TW_TILE_INDEX>();

}  // namespace tw::TW_PLUGIN
