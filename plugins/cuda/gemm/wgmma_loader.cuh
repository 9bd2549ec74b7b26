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
        weights_policy_(p.schedule.token_tiles == 1) {}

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
    RingPosition position;
    int early = p_.early_stages;
    for (const TileIndex tile : BlockTiles(schedule)) {
#pragma unroll 1
      for (int done = 0; done < range_.count; done += schedule.k_groups()) {
        if (early-- <= 0) {
          pipeline.wait_until_free(position);
          if (kPatchesInRing && schedule.cell_bytes != 0) TmaAtom<XPanel>::publish_writes();
          load_weights(tile, done, position.stage);
        }
        load_x(tile, done, position.stage);
        if (done == p_.admitting_slab) admit_successor();
        if (kTile.finishes_in_lines() && done == p_.residual_slab) prefetch_residual(tile);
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
  using XPanel = typename WgmmaShared<kTile>::XPanel;
  using DenseSlab = typename WgmmaShared<kTile>::DenseSlab;
  static constexpr bool kPatchesInRing = !kTile.dense && kTile.patch_bytes() == 0;

  // Announces the stage's x too. Row blocks past the last are left out: what the consumers make of those stale bytes
  // is never stored.
  __device__ __forceinline__ void load_weights(TileIndex tile, int done, int stage) const {
    const WgmmaSchedule& schedule = p_.schedule;
    const int first_block = tile.rows * schedule.row_blocks;
    const int blocks = max(0, min_of(schedule.row_blocks, p_.row_blocks - first_block));
    const int slabs = min_of(schedule.k_groups(), range_.count - done);
    Mbarrier& full = shared_.barriers().pipeline.full(stage);
    full.arrive_expecting(slabs *
                              (blocks * p_.slab_bytes + (kTile.dense ? 0 : schedule.row_blocks * schedule.cell_bytes)) +
                          (tile.tokens == p_.edge_tile ? p_.edge_bytes : schedule.x_stage_bytes));
    if constexpr (kTile.dense) {
      load_dense({first_block, blocks}, {range_.first + done, slabs}, shared_.weights(stage), full);
    } else {
      load_packed({first_block, blocks}, {range_.first + done, slabs}, shared_.weights(stage), full);
      if (schedule.cell_bytes == 0) return;
      load_cells(first_block, {range_.first + done, slabs}, shared_.weights(stage) + shared_.groups() * p_.slab_bytes,
                 full);
    }
  }

  __device__ __forceinline__ void load_packed(Range blocks, Range slabs, uint8_t* to, Mbarrier& full) const {
    const uint8_t* from = p_.packed + blocks.first * p_.block_bytes + slabs.first * p_.slab_bytes;
#pragma unroll
    for (int block = 0; block < kTile.groups; ++block) {
      if (block < blocks.count) BulkAtom::load(to, from, slabs.count * p_.slab_bytes, full, weights_policy_);
      from += p_.block_bytes;
      to += p_.slab_bytes << p_.schedule.k_shift;
    }
  }

  // A stale cell could lead anywhere, so row blocks past the last get that one's.
  __device__ __forceinline__ void load_cells(int first_block, Range slabs, uint8_t* to, Mbarrier& full) const {
    const WgmmaSchedule& schedule = p_.schedule;
    const OrthoStream& stream = p_.correction.stream;
    const uint32_t* from = stream.cell(min_of(first_block, p_.row_blocks - 1), slabs.first);
    const int bytes = slabs.count * schedule.cell_bytes;
#pragma unroll
    for (int block = 0; block < kTile.groups; ++block) {
      if (block < schedule.row_blocks) BulkAtom::load(to, from, bytes, full, weights_policy_);
      from += first_block + block + 1 < p_.row_blocks ? stream.slabs * stream.cell_words : 0;
      to += schedule.cell_bytes << schedule.k_shift;
    }
  }

  __device__ __forceinline__ void load_dense(Range blocks, Range slabs, uint8_t* to, Mbarrier& full) const {
    const TmaAtom<DenseSlab> atom{p_.dense, p_.dense_shape};
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      const int block = group >> p_.schedule.k_shift;
      const int slab = group & (p_.schedule.k_groups() - 1);
      if (block >= blocks.count || slab >= slabs.count) continue;
      atom.load({reinterpret_cast<uint16_t*>(to + group * DenseSlab::kBytes)},
                {(blocks.first + block) * kSlabRows, (slabs.first + slab) * kPanelColumns}, full, weights_policy_);
    }
  }

  __device__ __forceinline__ void load_x(TileIndex tile, int done, int stage) const {
    const WgmmaSchedule& schedule = p_.schedule;
    const Coord origin{tile.tokens * kTile.tokens, (range_.first + done) * kTile.x_columns() - p_.lead};
    Mbarrier& full = shared_.barriers().pipeline.full(stage);
    const bool is_edge = tile.tokens == p_.edge_tile;
    if (kTile.can_share() && schedule.share > 1 && !is_edge) {
      // Each of the two blocks fetches half for both: one panel of two, or half the tokens of one.
      const int rank = cluster_rank();
      const Coord own = kTile.panels() == 1 ? Coord{rank * kTile.tokens / 2, 0} : Coord{0, rank * kPanelColumns};
      TmaAtom<XPanel>{p_.x, p_.x_shape}.multicast({shared_.x(stage, 0).data + rank * kTile.x_slab_bytes() / 4},
                                                  origin + own, full, schedule.share);
      return;
    }
    const TmaAtom<XPanel> x{is_edge ? p_.edge_x : p_.x, {is_edge ? Fold::kNone : p_.x_shape.fold, p_.x_shape.batched}};
    const int copies = x.shape.fold == Fold::kPanels ? 1 : kTile.panels() * schedule.k_groups();
    int panel = 0;
#pragma unroll 1
    do {
      x.load(shared_.x(stage, panel), origin + Coord{0, panel * kPanelColumns}, full);
    } while (++panel < copies);
  }

  __device__ __forceinline__ void prefetch_residual(TileIndex tile) const {
    const TileOrigin origin = origin_of<kTile>(p_, tile);
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      const int column = (origin.row + group * kSlabRows) >> (p_.epilogue.gated ? 1 : 0);
      TmaAtom<XPanel>{p_.y, p_.y_shape}.prefetch({origin.token, column});
    }
  }

  const WgmmaParams& p_;
  WgmmaShared<kTile> shared_;
  Range range_;
  CachePolicy weights_policy_;
};

}  // namespace tw::gpu
