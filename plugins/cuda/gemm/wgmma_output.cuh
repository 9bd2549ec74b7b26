// A finished tile's way from the accumulators to y.
#pragma once

#include "cuda/epilogue/chunk_output.cuh"
#include "cuda/gemm/wgmma_reduce.cuh"

namespace tw::gpu {

struct TileOrigin {
  int token;
  int row;
};

template <WgmmaTile kTile>
__device__ __forceinline__ TileOrigin origin_of(const WgmmaParams& p, TileIndex tile) {
  return {p.first_token + tile.tokens * kTile.tokens, tile.rows * p.schedule.row_blocks * kSlabRows};
}

// A consumer warp's part.
template <WgmmaTile kTile, FloatType kType>
class TileOutput {
 public:
  // Made before the tile is multiplied.
  __device__ __forceinline__ TileOutput(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role, TileIndex tile)
      : p_(p), shared_(shared), role_(role), origin_(origin_of<kTile>(p, tile)) {
    prefetch_addends(p.epilogue, origin_.token, kTile.tokens, own_row());
  }

  __device__ __forceinline__ void write(const Accumulators<kTile>& acc, RingPosition& position) const {
    const bool reduces = p_.schedule.reduces();
    if (reduces) exchange_partials(shared_, role_, acc);
    wait_for_predecessor();
    if (p_.path == OutputPath::kGeneral) {
      finish(acc, position);
    } else if (reduces) {
      for_each_run(owned_share(),
                   [&](const StoredChunks& chunks) { store_chunks<kType>(p_.epilogue, chunks, factor()); });
    } else if constexpr (kTile.stages_output()) {
      stage_rounded(acc, position);
    } else {
      const PlainEpilogue<kType> epilogue(p_.epilogue, own_row(), factor());
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        epilogue.store(acc.chunk(i), output_window(p_.epilogue, origin_.token, own_row()), {i * kChunkTokens, 0});
      }
    }
  }

 private:
  using Panel = typename WgmmaShared<kTile>::XPanel;
  static constexpr int kChunks = kTile.token_chunks();  // In a band.

  // Chunks in shared memory, by their numbers in the tile.
  struct Share {
    float* first;
    int number;
    int end;
  };

  [[nodiscard]] __device__ __forceinline__ float factor() const { return p_.decode.inverse_range_factor; }
  [[nodiscard]] __device__ __forceinline__ int own_row() const { return origin_.row + role_.band * kBandRows; }

  // This warp's part of what the block owns after `exchange_partials`.
  [[nodiscard]] __device__ __forceinline__ Share owned_share() const {
    const WgmmaSchedule& schedule = p_.schedule;
    const int each = quotient(schedule.chunks_each - 1, kTile.consumer_warps()) + 1;
    const int index = role_.warp * each;
    const int first = cluster_rank() * schedule.chunks_each;
    return {shared_.partials(index), first + index, first + min_of(index + each, owned_chunks<kTile>(schedule))};
  }

  // Cuts a share where it passes from one band to the next.
  template <typename Visit>
  __device__ __forceinline__ void for_each_run(Share share, const Visit& visit) const {
    const int parts = p_.schedule.partial_sums();
#pragma unroll 1
    while (share.number < share.end) {
      const int band = quotient(share.number, kChunks);
      const int skipped = share.number - band * kChunks;
      const int count = min_of(kChunks - skipped, share.end - share.number);
      visit(StoredChunks{share.first, count, parts, origin_.token + skipped * kChunkTokens,
                         origin_.row + band * kBandRows});
      share.first += count * parts * kChunkFloats;
      share.number += count;
    }
  }

  // Steps over `count` of the tile's output stages, which other warpgroups use.
  __device__ __forceinline__ void pass_stages(int count, RingPosition& position) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      shared_.barriers().pipeline.wait_until_full(position);
      shared_.releaser().release(position.stage);
      position.advance(p_.schedule.stages);
    }
  }

  // Returns this warpgroup's output stage, which is the tile's `index`th.
  __device__ __forceinline__ int take_stage(int index, RingPosition& position) const {
    pass_stages(index, position);
    shared_.barriers().pipeline.wait_until_full(position);
    const int stage = position.stage;
    position.advance(p_.schedule.stages);
    return stage;
  }

  __device__ __forceinline__ void stage_rounded(const Accumulators<kTile>& acc, RingPosition& position) const {
    using Eight = SharedTile<uint16_t, kChunkTokens, Panel::kColumns, typename Panel::Swizzle>;
    const PlainEpilogue<kType> epilogue(p_.epilogue, own_row(), factor());
    const int index = role_.group() / 2;
    const int stage = take_stage(index, position);
    const Panel panel = shared_.x(stage, role_.group() % 2);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      epilogue.store(acc.chunk(i), Eight{panel.address({i * kChunkTokens, 0})}, {0, role_.band_in_slab() * kBandRows});
    }
    TmaAtom<Panel>::publish_writes();
    shared_.output_staged(role_.group()).sync();
    if (role_.band_in_slab() != 0) shared_.releaser().release(stage);  // `store_staged` stands in for the first warp.
    pass_stages(p_.output_stages - index - 1, position);
  }

  // Both sources meet in one loop, so that the kernel holds the whole epilogue once.
  __device__ __forceinline__ void finish(const Accumulators<kTile>& acc, RingPosition& position) const {
    const bool reduces = p_.schedule.reduces();
    Share share = owned_share();
    int stage = 0;
    if (!reduces) {
      stage = take_stage(role_.group(), position);
      share = {reinterpret_cast<float*>(shared_.x(stage, 0).data) + role_.band_in_slab() * kChunks * kChunkFloats,
               role_.band * kChunks, (role_.band + 1) * kChunks};
#pragma unroll
      for (int i = 0; i < kChunks; ++i)
        ChunkCopy::store(ChunkTile{share.first + i * kChunkFloats}, lane_index(), {acc.chunk(i)});
      __syncwarp();
    }
    for_each_run(share, [&](const StoredChunks& chunks) { finish_chunks(p_.epilogue, chunks, factor()); });
    if (!reduces) {
      TmaAtom<Panel>::publish_writes();  // The copy engine writes here next.
      __syncwarp();
      shared_.releaser().release(stage);
      pass_stages(kTile.groups - role_.group() - 1, position);
    }
  }

  const WgmmaParams& p_;
  WgmmaShared<kTile> shared_;
  WarpRole role_;
  TileOrigin origin_;
};

// The storing warp's part of the staged path.
template <WgmmaTile kTile>
__device__ __forceinline__ void store_staged(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  const WgmmaSchedule& schedule = p.schedule;
  const TmaAtom<typename WgmmaShared<kTile>::XPanel> atom{p.y};
  const bool leads = lane_index() == 0;
  if (leads) atom.prefetch_map();
  int stage = 0;
  for (const TileIndex tile : BlockTiles(schedule)) {
    const TileOrigin origin = origin_of<kTile>(p, tile);
    stage += schedule.slabs_each;
#pragma unroll
    for (int first = 0; first < kTile.groups; first += 2, ++stage) {
      const int end = min_of(first + 2, kTile.groups);
      stage %= schedule.stages;
      for (int group = first; group < end; ++group) {
        shared.output_staged(group).sync();
        if (leads) atom.store(shared.x(stage, group - first), {origin.token, origin.row + group * kSlabRows});
      }
      if (leads) atom.drain_stores();
      __syncwarp();
      for (int group = first; group < end; ++group) shared.releaser().release(stage);
    }
  }
}

}  // namespace tw::gpu
