// The two threads that fill the pipeline. They are apart so that weights can stream while x waits for the kernel
// that writes it.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/wgmma_shared.cuh"

namespace tw::gpu {

// Calls `fill(tile, stage position, first slab, slabs)` for each stage of this block's work.
template <typename Fill>
__device__ __forceinline__ void for_each_stage(const WgmmaSchedule& schedule, const Fill& fill) {
  const SlabRange range = schedule.slabs(cluster_rank());
  RingPosition position;
  for_each_tile(schedule, [&](TileIndex tile) {
#pragma unroll 1
    for (int done = 0; done < range.count; done += schedule.k_groups()) {
      fill(tile, position, range.first + done, min_of(schedule.k_groups(), range.count - done));
      position.advance(schedule.stages);
    }
  });
}

// Row blocks past the last are left out: what the consumers make of those stale bytes is never stored.
template <WgmmaTile kTile>
__device__ __forceinline__ void produce_weights(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  const WgmmaSchedule& schedule = p.schedule;
  const BulkAtom atom(schedule.token_tiles == 1 && p.tune[1] == 0);
  for_each_stage(schedule, [&](TileIndex tile, RingPosition position, int slab, int slabs) {
    const int first_block = tile.rows * schedule.row_blocks;
    const int blocks = max(0, min_of(schedule.row_blocks, p.row_blocks - first_block));
    const int bytes = slabs * p.slab_bytes;
    const uint8_t* from = p.packed + first_block * p.block_bytes + int64_t{slab} * p.slab_bytes;
    uint8_t* to = shared.weights(position.stage);
    Mbarrier& full = shared.barriers().pipeline.acquire(position, blocks * bytes);
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      atom.load(to, from, bytes, full);
      from += p.block_bytes;
      to += p.slab_bytes << schedule.k_shift;
    }
  });
}

template <WgmmaTile kTile>
__device__ __forceinline__ void produce_activations(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  const WgmmaSchedule& schedule = p.schedule;
  const TmaAtom<typename WgmmaShared<kTile>::XPanel> atom{&p.x};
  wait_for_predecessor();
  admit_successor();
  for_each_stage(schedule, [&](TileIndex tile, RingPosition position, int slab, int slabs) {
    const auto from = [&](int panel) {
      return Coord{tile.tokens * kTile.tokens, slab * kSlabColumns + panel * kPanelColumns - p.lead};
    };
    Mbarrier& full = shared.barriers().pipeline.acquire(position, slabs * kTile.x_slab_bytes());
    if (schedule.share > 1) {
      // Each of the two blocks fetches one panel for both.
      atom.multicast(shared.x(position.stage, cluster_rank()), from(cluster_rank()), full, schedule.share);
      return;
    }
#pragma unroll 1
    for (int panel = 0; panel < 2 * slabs; ++panel) atom.load(shared.x(position.stage, panel), from(panel), full);
  });
}

}  // namespace tw::gpu
