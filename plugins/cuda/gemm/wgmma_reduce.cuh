// Gathers the parts of a tile whose K was divided. Its chunks are numbered band by band, and each of the cluster's
// blocks owns a run of them, to which all send their parts. No lock, no workspace and no second launch.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/wgmma_sums.cuh"

namespace tw::gpu {

template <WgmmaTile kTile>
__device__ __forceinline__ int owned_chunks(const WgmmaSchedule& schedule) {
  const int chunks = schedule.row_blocks * kGroupWarps * kTile.token_chunks();
  return max(0, min_of(schedule.chunks_each, chunks - cluster_rank() * schedule.chunks_each));
}

// By one thread, as the block starts.
template <WgmmaTile kTile>
__device__ __forceinline__ void expect_partials(WgmmaShared<kTile> shared) {
  const WgmmaSchedule& schedule = shared.schedule;
  const int remote_parts = (schedule.split - 1) << schedule.k_shift;
  shared.barriers().partials.arrive_expecting(owned_chunks<kTile>(schedule) * remote_parts * ChunkTile::kBytes);
}

// Returns once every part of this block's chunks is in its shared memory.
template <WgmmaTile kTile>
__device__ __forceinline__ void exchange_partials(WgmmaShared<kTile> shared, WarpRole role,
                                                  const Accumulators<kTile>& acc) {
  const WgmmaSchedule& schedule = shared.schedule;
  Mbarrier& arrived = shared.barriers().partials;
  const int rank = cluster_rank();
  if (schedule.partials_reuse_ring) {
    // All must have finished with it.
    if (schedule.split > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      shared.consumers().sync();
    }
  }

  const int part = (rank << schedule.k_shift) + role.k_group;
  const Coord own = ChunkCopy::coord(lane_index(), 0);
#pragma unroll
  for (int i = 0; i < kTile.token_chunks(); ++i) {
    const int number = role.band * kTile.token_chunks() + i;
    const int owner = schedule.owner_of_chunk(number);
    float* to = ChunkTile{shared.partials(number - owner * schedule.chunks_each) + part * kChunkFloats}.address(own);
    const ChunkSums sums = acc.chunk(i);
    if (owner == rank) {
      ChunkCopy::Atom::store(to, sums);
    } else {
      ClusterStoreAtom::store(owner, to, sums.at, arrived);
    }
  }
  shared.consumers().sync();
  if (schedule.split > 1) arrived.wait_for_cluster(0);
}

}  // namespace tw::gpu
