#include "cuda/gemm/hopper/kernel.cuh"
#include "sm_90/wgmma_tiles.h"

namespace tw::sm_90 {

// Named, so that a profiler can tell the kernels apart.
template <int kIndex>
struct Config {  // NOLINT(misc-use-internal-linkage)
  static constexpr gpu::WgmmaTile kTile = kWgmmaTiles[kIndex];
  static_assert(!kTile.dense || kPieceRows % (2 * kTile.groups * kSlabRows) == 0);  // Two blocks may share an x.
};

template <int kIndex>
gpu::WgmmaEntry wgmma_tile_entry() {
  return gpu::wgmma_entry<Config<kIndex>>();
}

template gpu::WgmmaEntry wgmma_tile_entry<TW_TILE_INDEX>();

}  // namespace tw::sm_90
