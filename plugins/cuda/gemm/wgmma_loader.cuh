// The one thread that fills the pipeline.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/wgmma_shared.cuh"

namespace tw::gpu {

template <WgmmaTile kTile>
class Loader {
 public:
  __device__ __forceinline__ Loader(const WgmmaParams& p, WgmmaShared<kTile> shared)
      : p_(p),
        shared_(shared),
        range_(p.schedule.slabs(cluster_rank())),
        weights_(p.schedule.token_tiles == 1),
        x_{p.x} {}

  // Needs neither the other warps nor the preceding kernel.
  __device__ __forceinline__ void request_early_weights() const {
    const TileIndex tile = *BlockTiles(p_.schedule);
#pragma unroll 1
    for (int stage = 0, done = 0; stage < p_.early_stages && done < range_.count;
         ++stage, done += p_.schedule.k_groups()) {
      load_weights(tile, done, stage);
    }
  }

  __device__ __forceinline__ void request_the_rest() const {
    const WgmmaSchedule& schedule = p_.schedule;
    Pipeline& pipeline = shared_.barriers().pipeline;
    wait_for_predecessor();
    admit_successor();
    RingPosition position;
    int early = p_.early_stages;
    for (const TileIndex tile : BlockTiles(schedule)) {
#pragma unroll 1
      for (int done = 0; done < range_.count; done += schedule.k_groups()) {
        if (early-- <= 0) {
          pipeline.wait_until_free(position);
          load_weights(tile, done, position.stage);
        }
        load_x(tile, done, position.stage);
        position.advance(schedule.stages);
      }
      early = 0;
#pragma unroll 1
      for (int i = 0; i < p_.output_stages; ++i) {
        pipeline.wait_until_free(position);
        pipeline.full(position.stage).arrive_expecting(0);
        position.advance(schedule.stages);
      }
    }
    // The other block's signals must have landed before this one's shared memory is given up.
#pragma unroll 1
    for (int i = 0; schedule.share > 1 && i < schedule.stages; ++i, position.advance(schedule.stages)) {
      pipeline.wait_until_free(position);
    }
  }

 private:
  // Announces the stage's x too. Row blocks past the last are left out: what the consumers make of those stale bytes
  // is never stored.
  __device__ __forceinline__ void load_weights(TileIndex tile, int done, int stage) const {
    const WgmmaSchedule& schedule = p_.schedule;
    const int first_block = tile.rows * schedule.row_blocks;
    const int blocks = max(0, min_of(schedule.row_blocks, p_.row_blocks - first_block));
    const int bytes = min_of(schedule.k_groups(), range_.count - done) * p_.slab_bytes;
    const uint8_t* from = p_.packed + first_block * p_.block_bytes + (range_.first + done) * p_.slab_bytes;
    uint8_t* to = shared_.weights(stage);
    Mbarrier& full = shared_.barriers().pipeline.full(stage);
    full.arrive_expecting(blocks * bytes + schedule.x_stage_bytes);
#pragma unroll
    for (int block = 0; block < kTile.groups; ++block) {
      if (block < blocks) weights_.load(to, from, bytes, full);
      from += p_.block_bytes;
      to += p_.slab_bytes << schedule.k_shift;
    }
  }

  __device__ __forceinline__ void load_x(TileIndex tile, int done, int stage) const {
    const WgmmaSchedule& schedule = p_.schedule;
    const auto from = [&](int panel) {
      return Coord{tile.tokens * kTile.tokens, (range_.first + done) * kSlabColumns + panel * kPanelColumns - p_.lead};
    };
    Mbarrier& full = shared_.barriers().pipeline.full(stage);
    if (kTile.can_share() && schedule.share > 1) {
      // Each of the two blocks fetches one panel for both.
      x_.multicast(shared_.x(stage, cluster_rank()), from(cluster_rank()), full, schedule.share);
      return;
    }
    int panel = 0;
#pragma unroll 1
    do {
      x_.load(shared_.x(stage, panel), from(panel), p_.x_panels, full);
      panel += p_.x_panels;
    } while (panel < 2 * schedule.k_groups());
  }

  const WgmmaParams& p_;
  WgmmaShared<kTile> shared_;
  SlabRange range_;
  BulkAtom weights_;
  TmaAtom<typename WgmmaShared<kTile>::XPanel> x_;
};

}  // namespace tw::gpu
