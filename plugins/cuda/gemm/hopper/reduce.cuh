// The reduction of split-K. Several warpgroups, in one block or in a cluster, hold partial sums of the same tile.
//
// The tile is cut into chunks of 16 weight rows x 8 tokens, and each block of the cluster owns a run of them. Every
// warp writes its partial sums into their owner's shared memory, and the owner adds them in a fixed order. So results
// are repeatable, and there is no lock, workspace or second launch.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/hopper/sums.cuh"

namespace tw::gpu {

template <WgmmaTile kTile>
__device__ __forceinline__ int owned_chunks(const WgmmaSchedule& schedule) {
  const int chunks = schedule.row_blocks * kGroupWarps * kTile.token_chunks();
  return max(0, min_of(schedule.chunks_each, chunks - cluster_rank() * schedule.chunks_each));
}

// By one thread. Parts may arrive before it.
template <WgmmaTile kTile>
__device__ __forceinline__ void expect_partials(WgmmaShared<kTile> shared) {
  const WgmmaSchedule& schedule = shared.schedule;
  const int remote_parts = (schedule.split - 1) << schedule.k_shift;
  shared.barriers().partials.arrive_expecting(owned_chunks<kTile>(schedule) * remote_parts * ChunkTile::kBytes);
}

// A thread's way to the owner of one of its warp's chunks.
struct PartialRoute {
  uint32_t to;
  uint32_t arrived = 0;  // The owner's barrier; 0 if that is this block.

  PartialRoute() = default;
  template <WgmmaTile kTile>
  __device__ __forceinline__ PartialRoute(WgmmaShared<kTile> shared, WarpRole role, int chunk) {
    const WgmmaSchedule& schedule = shared.schedule;
    const int part = (cluster_rank() << schedule.k_shift) + role.k_group;
    const int number = role.band * kTile.token_chunks() + chunk;
    const int owner = schedule.owner_of_chunk(number);
    const float* own = ChunkTile{shared.partials(number - owner * schedule.chunks_each) + part * kChunkFloats}.address(
        ChunkCopy::coord(lane_index(), 0));
    to = owner == cluster_rank() ? shared_address(own) : cluster_address(own, owner);
    if (owner != cluster_rank()) arrived = cluster_address(&shared.barriers().partials, owner);
  }

  __device__ __forceinline__ void send(const ChunkSums& sums) const {
    if (arrived == 0) {
      ChunkCopy::Atom::store(static_cast<float*>(__cvta_shared_to_generic(to)), sums);
    } else {
      ClusterStoreAtom::store(to, sums.at, arrived);
    }
  }
};

// Returns once every part of this block's chunks is in its shared memory.
template <WgmmaTile kTile>
__device__ __forceinline__ void await_partials(WgmmaShared<kTile> shared) {
  shared.consumers().sync();
  if (shared.schedule.split > 1) shared.barriers().partials.wait_for_cluster(0);
}

template <WgmmaTile kTile>
__device__ __forceinline__ void exchange_partials(WgmmaShared<kTile> shared, WarpRole role,
                                                  const Accumulators<kTile>& acc) {
  const WgmmaSchedule& schedule = shared.schedule;
  if (!kTile.finishes_in_pairs() && schedule.partials_reuse_ring) {
    // All must have finished with it.
    if (schedule.split > 1) {
      cluster_arrive();
      cluster_wait();
    } else {
      shared.consumers().sync();
    }
  }

#pragma unroll
  for (int i = 0; i < kTile.token_chunks(); ++i) PartialRoute(shared, role, i).send(acc.chunk(i));
  await_partials(shared);
}

// A warp's part of what its block then owns: chunks in shared memory, by their numbers in the tile.
struct ChunkShare {
  float* first;
  int number;
  int end;
};

template <WgmmaTile kTile>
__device__ __forceinline__ ChunkShare owned_share(WgmmaShared<kTile> shared, WarpRole role) {
  const WgmmaSchedule& schedule = shared.schedule;
  const int index = role.warp * schedule.warp_chunks;
  const int first = cluster_rank() * schedule.chunks_each;
  return {shared.partials(index), first + index,
          first + min_of(index + schedule.warp_chunks, owned_chunks<kTile>(schedule))};
}

}  // namespace tw::gpu
