// The producer warps of the Hopper GEMM. One fills the pipeline stages with weights and the other with x, and a single
// thread of each issues the TMA requests. One thread for both could not keep up with the consumers in mode a8.
//
// Weights do not depend on the preceding kernel, so under programmatic dependent launch the first are requested before
// the wait for it. TMA serves requests in order, so the later weights wait until the first stages' x has been
// requested. Until then their loader asks L2 for them (idle_fetch.cuh).
#pragma once

#include "cuda/gemm/hopper/block_scales.cuh"
#include "cuda/gemm/hopper/idle_fetch.cuh"

namespace tw::gpu {

inline constexpr int kLoaders = 2;

// Each thread of a cluster passes its barrier once, so that no block is signalled before its mbarriers are set up.
// If partial sums go into the ring, that is put off until `exchange_partials`, when all have finished with it.
//
// The sanitizers hold a warp at either half of that barrier until the whole block is there. So no warp may wait for
// the consumers' work while it has that barrier's wait ahead, nor arrive long before they do.
__device__ __forceinline__ bool meets_at_start(const WgmmaSchedule& schedule) {
  return schedule.cluster() > 1 && !schedule.partials_reuse_ring;
}

// A loader's way round the ring.
template <WgmmaTile kTile>
class RingFiller {
 public:
  __device__ __forceinline__ RingFiller(const WgmmaParams& p, WgmmaShared<kTile> given, bool all_arrive = false)
      : shared{uniform_shared(given.base), p.schedule},
        slabs(p.schedule.slabs(cluster_rank())),
        p_(p),
        all_arrive_(all_arrive) {
    hold(slabs.count);
  }

  // Calls `request(slabs done, stage, its barrier)` for each of a tile's stages once it is free. After the block's
  // early slabs, which never wait for a stage, it calls `meet` once.
  template <typename Meet, typename Request>
  __device__ __forceinline__ void fill_tile(const Meet& meet, const Request& request) {
    Pipeline& pipeline = shared.barriers().pipeline;
    int done = 0;
#pragma unroll 1
    do {
      if (done == meeting_slab_) meet();
      pipeline.wait_until_free(position_);
      request(done, position_.stage, pipeline.full(position_.stage));
      position_.advance(p_.schedule.stages);
      done += p_.schedule.k_groups();
    } while (done < slabs.count);
    if (meeting_slab_ >= slabs.count) meet();
    meeting_slab_ = -1;
#pragma unroll 1
    for (int i = 0; i < p_.output_stages; ++i, position_.advance(p_.schedule.stages)) {
      pipeline.wait_until_free(position_);
      if (elect_one()) pipeline.full(position_.stage).arrive();
      if (all_arrive_) pipeline.full(position_.stage).arrive();
    }
  }

  // In the next stage.
  [[nodiscard]] __device__ __forceinline__ int slabs_after(int done) const {
    return min_of(p_.schedule.k_groups(), slabs.count - done);
  }

  __device__ __forceinline__ void wait_until_empty() {
#pragma unroll 1
    for (int i = 0; i < p_.schedule.stages; ++i, position_.advance(p_.schedule.stages))
      shared.barriers().pipeline.wait_until_free(position_);
  }

  WgmmaShared<kTile> shared;
  Range slabs;

 private:
  const WgmmaParams& p_;
  bool all_arrive_;
  RingPosition position_;
  int meeting_slab_ = p_.early_slabs;
};

// For one tile.
template <WgmmaTile kTile, typename Meet>
__device__ __forceinline__ void request_weights(const WgmmaParams& p, RingFiller<kTile>& ring,
                                                WeightSource<kTile>& source, CachePolicy policy, const Meet& meet) {
  constexpr bool kPatchesInRing = kTile.takes_ortho() && kTile.patch_bytes() == 0;
  ring.fill_tile(meet, [&](int done, int stage, Mbarrier& full) TW_INLINE_LAMBDA {
    if (elect_one()) {
      if (kPatchesInRing && p.schedule.cell_bytes != 0) TmaAtom<typename WgmmaShared<kTile>::XPanel>::publish_writes();
      const int slabs = ring.slabs_after(done);
      full.arrive_expecting(slabs * source.bytes(p));
      source.load(p, slabs, ring.shared.weights(stage), full, policy);
    }
    source.advance(p);
  });
}

// Small layers are all latency, so it works out its first addresses while the other loader sets the barriers up.
template <typename Work, WgmmaTile kTile>
__device__ __forceinline__ void load_weights(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  RingFiller<kTile> ring(p, shared);
  CachePolicy policy(p.schedule.token_tiles == 1);
  hold(policy.bits);
  IdleFetcher idle(p, shared.barriers().waited);
  bool started = false;
  for (Work work(p); work.has_tile(); work.advance()) {
    const TileIndex tile = work.tile();
    WeightSource<kTile> source(p, tile.expert, existing_blocks(p, tile), ring.slabs.first);
    source.hold();
    if (!started) shared.loaders().sync();
    started = true;
    request_weights(p, ring, source, policy, [&]() TW_INLINE_LAMBDA {
      if (meets_at_start(p.schedule)) cluster_wait();
      if (kTile.can_fetch_idly() && p.fetches_idly) idle.run(source, ring.slabs.count);
      shared.x_requested().sync();
    });
  }
  if (kTile.can_fetch_idly() && p.fetches_idly) idle.finish();
  // The other block's signals must have landed before this one's shared memory is given up.
  if (shares_x<kTile>(p.schedule)) ring.wait_until_empty();
}

template <WgmmaTile kTile>
__device__ __forceinline__ void prefetch_residual(const WgmmaParams& p, TileIndex tile) {
  const TileOrigin origin = origin_of<kTile>(p, tile);
#pragma unroll
  for (int group = 0; group < kTile.groups; ++group) {
    const int column = (origin.row + group * kSlabRows) >> (p.epilogue.gated ? 1 : 0);
    TmaAtom<typename WgmmaShared<kTile>::XPanel>{p.y, p.y_shape}.prefetch({origin.token, column});
  }
}

template <typename Work, WgmmaTile kTile>
__device__ __forceinline__ void load_x(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  RingFiller<kTile> ring(p, shared, copies_scales<kTile>(p));
  const bool shares = shares_x<kTile>(p.schedule);
  if (shares) cluster_wait();  // Its first copy already signals the other block.
  const auto meet = [&] {
    if constexpr (kTile.can_fetch_idly()) {
      if (elect_one()) shared.barriers().waited.arrive();
      __syncwarp();
    }
    shared.x_requested().arrive();
    if (!shares && meets_at_start(p.schedule)) cluster_wait();
  };
  for (Work work(p); work.has_tile(); work.advance()) {
    const TileIndex tile = work.tile();
    XSource<kTile> source(p, tile, ring.slabs.first);
    source.hold();
    ScaleSource<kTile> scales(p, tile, ring.slabs.first);
    wait_for_predecessor();
    ring.fill_tile(meet, [&](int done, int stage, Mbarrier& full) TW_INLINE_LAMBDA {
      if (elect_one()) {
        full.arrive_expecting(source.bytes());
        source.load(reinterpret_cast<uint8_t*>(ring.shared.x(stage, 0).data), full);
        if (done == p.admitting_slab) admit_successor();
        if (kTile.finishes_in_lines() && done == p.residual_slab) prefetch_residual<kTile>(p, tile);
      }
      scales.load(p, ring.slabs_after(done), ring.shared.block_scales(stage, p.slab_bytes), full);
      source.advance();
    });
  }
}

}  // namespace tw::gpu
