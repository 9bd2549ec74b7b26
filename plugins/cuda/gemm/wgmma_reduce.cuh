// Adds up a tile whose K was divided. Chunks are dealt out among the cluster's blocks; each part is sent to its
// chunk's owner, which adds them in a fixed order. No lock, no workspace and no second launch.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/wgmma_mainloop.cuh"

namespace tw::gpu {

// Chunks are numbered band by band, and this block owns those whose number is its rank modulo the split.
template <WgmmaTile kTile>
__device__ __forceinline__ int owned_chunks(const WgmmaSchedule& schedule) {
  const int chunks = schedule.row_blocks * kGroupWarps * kTile.token_chunks();
  return schedule.divide_by_split(chunks - cluster_rank() + schedule.split - 1);
}

// Returns once every part of this block's chunks is in its shared memory.
template <WgmmaTile kTile>
__device__ __forceinline__ void exchange_partials(WgmmaShared<kTile> shared, WarpRole<kTile> role,
                                                  const Accumulators<kTile>& acc) {
  using Consumers = NamedBarrier<2, kTile.groups * kGroupThreads>;
  const WgmmaSchedule& schedule = shared.schedule;
  Mbarrier& arrived = shared.barriers().partials;
  const int rank = cluster_rank();
  if (schedule.split > 1) {
    if (threadIdx.x == 0) {
      arrived.arrive_expecting(owned_chunks<kTile>(schedule) * ((schedule.split - 1) << schedule.k_shift) *
                               ChunkTile::kBytes);
    }
    // The others have set their barriers up and, if the ring is reused, have finished with it.
    if (schedule.partials_reuse_ring) cluster_arrive();
    cluster_wait();
  } else if (schedule.partials_reuse_ring) {
    Consumers::sync();
  }

  const int part = (rank << schedule.k_shift) + role.k_group;
  const Coord own = ChunkCopy::coord(lane_index(), 0);
#pragma unroll
  for (int i = 0; i < kTile.blocks * kTile.token_chunks(); ++i) {
    const int number = role.first_band * kTile.token_chunks() + i;
    const int index = schedule.divide_by_split(number);
    const int owner = number - index * schedule.split;
    const ChunkSums sums = acc.chunk(i / kTile.token_chunks(), i % kTile.token_chunks());
    float* to = shared.partial(index, part).address(own);
    if (owner == rank) {
      ChunkCopy::Atom::store(to, sums);
    } else {
      ClusterStoreAtom::store(owner, to, sums.at, arrived);
    }
  }
  Consumers::sync();
  if (schedule.split > 1) arrived.wait(0);
}

template <WgmmaTile kTile>
__device__ __forceinline__ ChunkSums add_partials(WgmmaShared<kTile> shared, int index) {
  ChunkSums total = ChunkCopy::load(shared.partial(index, 0), lane_index()).at[0];
#pragma unroll 2
  for (int part = 1; part < shared.schedule.partial_sums(); ++part) {
    const ChunkSums more = ChunkCopy::load(shared.partial(index, part), lane_index()).at[0];
#pragma unroll
    for (int i = 0; i < 4; ++i) total.at[i] += more.at[i];
  }
  return total;
}

}  // namespace tw::gpu
