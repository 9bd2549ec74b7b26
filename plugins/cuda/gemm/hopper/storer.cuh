// The warp that stores large tiles of y. Consumers leave a finished tile in a pipeline stage, and this warp writes it
// out with TMA while they multiply the next.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/hopper/shared.cuh"

namespace tw::gpu {

// It starts all of a tile's stores before it waits for any, since each warpgroup waits for it.
template <typename Work, WgmmaTile kTile>
__device__ __forceinline__ void store_staged(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  constexpr int kStages = kTile.staged_stages();
  const WgmmaSchedule& schedule = p.schedule;
  const TmaAtom<typename WgmmaShared<kTile>::XPanel> atom{p.y, p.y_shape};
  const bool leads = lane_index() == 0;
  if (leads) atom.prefetch_map();
  int next = 0;
  for (Work work(p); work.has_tile(); work.advance()) {
    const TileIndex tile = work.tile();
    const TileOrigin origin = origin_of<kTile>(p, tile);
    int stages[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) stages[i] = (next + schedule.slabs_each + i) % schedule.stages;
    next = stages[0] + kStages;
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      shared.output_staged(group).sync();
      if (leads)
        atom.store(shared.x(stages[group / kTile.panels()], group % kTile.panels()),
                   {origin.token, origin.row + group * kSlabRows});
      if ((group + 1) % kTile.panels() == 0 || group + 1 == kTile.groups) atom.commit_stores();
      __syncwarp();
    }
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      if (group == 0) atom.template drain_stores<kStages - 1>();
      if (group == kTile.panels()) atom.drain_stores();
      __syncwarp();
      shared.releaser().release(stages[group / kTile.panels()]);
    }
  }
}

}  // namespace tw::gpu
