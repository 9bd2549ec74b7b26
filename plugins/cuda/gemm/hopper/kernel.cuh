// The GEMM kernel for Hopper: y = epilogue(x . weight^T), for packed and dense weights and any number of tokens.
//
// It is warp-specialised. Two producer warps fill a ring of pipeline stages in shared memory with TMA, one with weights
// and one with x (loader.cuh). Consumer warpgroups decode the weights in registers and multiply them with wgmma
// (mainloop.cuh), then apply the epilogue (output.cuh). For large tiles a third warp stores y with TMA (storer.cuh).
//
// With many tiles the grid is persistent. With few, split-K spreads each tile over a cluster (reduce.cuh).
// docs/architecture.md explains the terms.
#pragma once

#include "cuda/gemm/hopper/loader.cuh"
#include "cuda/gemm/hopper/mainloop.cuh"
#include "cuda/gemm/hopper/output.cuh"
#include "cuda/gemm/hopper/storer.cuh"

namespace tw::gpu {

enum class Copier : uint8_t { kWeights, kX, kOutput, kIdle };

template <WgmmaTile kTile>
__device__ __forceinline__ void set_up(const WgmmaParams& p, WgmmaShared<kTile> shared) {
  if (elect_one()) {
    shared.barriers().pipeline.init(shared.consumer_warps() * p.schedule.share,
                                    kLoaders + (copies_scales<kTile>(p) ? kWarpThreads : 0));
    shared.barriers().partials.init(1);
    if (kTile.can_fetch_idly()) shared.barriers().waited.init(1);
    Mbarrier::publish();
    using Atom = TmaAtom<typename WgmmaShared<kTile>::XPanel>;
    if (p.edge_tile != 0) Atom{p.x}.prefetch_map();
    if (p.edge_tile >= 0) Atom{p.edge_x}.prefetch_map();
  }
  __syncwarp();
  shared.loaders().arrive();
  shared.started().arrive();
}

template <typename Work, WgmmaTile kTile>
__device__ __forceinline__ void run_copier(const WgmmaParams& p, WgmmaShared<kTile> shared, Copier copier) {
  if constexpr (kTile.registers != 0) shrink_registers<kTile.producer_registers()>();
  if (copier == Copier::kWeights) {
    if (meets_at_start(p.schedule)) cluster_arrive();
    load_weights<Work>(p, shared);
  } else if (!kTile.stages_output() || copier == Copier::kX) {
    set_up(p, shared);
    if (meets_at_start(p.schedule)) cluster_arrive();
    load_x<Work>(p, shared);
    if (elect_one()) expect_partials(shared);
  } else if constexpr (kTile.stages_output()) {
    if (meets_at_start(p.schedule)) cluster_arrive();
    shared.started().sync();
    if (meets_at_start(p.schedule)) cluster_wait();
    if (copier == Copier::kOutput && p.path == OutputPath::kStaged) store_staged<Work>(p, shared);
  }
  __syncwarp();
  if (p.schedule.split == 1 || meets_at_start(p.schedule)) return;
  cluster_arrive();
  cluster_wait();
}

template <typename Work, WgmmaTile kTile>
__device__ __forceinline__ void run_consumer(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role) {
  // Mode a8 decodes nothing without them, so they are asked for ahead of the weights, and then a tile ahead.
  const auto prefetch_bounds = [&](const Work& next) {
    if (kTile.needs_bounds() && next.has_tile())
      RowBounds::prefetch(role.bounds_place(p, next.tile()), p.correction.stream);
  };
  const auto start = [&] {
    shared.started().sync();
    if constexpr (kTile.registers != 0) grow_registers<kTile.registers>();
    if (meets_at_start(p.schedule)) cluster_wait();
  };
  if (meets_at_start(p.schedule)) cluster_arrive();
  Work ahead(p);
  // For few tokens the bounds are loaded, and the output is prepared, while the loaders start.
  bool started = !kTile.finishes_in_pairs();
  if (started) {
    prefetch_bounds(ahead);
    start();
  }
  RingPosition position;
  for (Work work(p); work.has_tile(); work.advance()) {
    const TileIndex tile = work.tile();
    const RowBounds bounds =
        kTile.needs_bounds() ? RowBounds(role.bounds_place(p, tile), p.correction.stream) : RowBounds();
    const TileOutput<kTile> output(p, shared, role, tile);
    if (!started) start();
    started = true;
    Accumulators<kTile> acc{};
    if constexpr (kTile.is_dense()) {
      multiply_dense<kTile>(shared, role, position, acc);
      output.restore_range(acc);
    } else {
      multiply_packed<kTile>(p, shared, role, tile, bounds, position, acc);
      ahead.advance();
      prefetch_bounds(ahead);
    }
    output.write(acc, position);
  }
}

// The tile comes inside a type, since nvcc's host stubs cannot spell a struct as a template argument.
template <typename Config, WorkSource<WgmmaParams> Work>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    wgmma_kernel(const __grid_constant__ WgmmaParams p) {
  constexpr WgmmaTile kTile = Config::kTile;
  extern __shared__ __align__(kBarrierBytes) uint8_t shared_memory[];
  const WgmmaShared<kTile> shared{shared_memory, p.schedule};
  const int warp = warp_index();
  if (warp >= shared.consumer_warps()) {
    run_copier<Work>(p, shared, static_cast<Copier>(warp - shared.consumer_warps()));
  } else {
    run_consumer<Work>(p, shared, WarpRole(p.schedule, warp));
  }
}

// For the manifest.
template <typename Config>
const void* hopper_kernel_of() {
  constexpr WgmmaTile kTile = Config::kTile;
  static_assert(kHas<Feature::kWgmma> && !kTile.is_grouped());
  static_assert(!kTile.is_dense() || kDensePieceRows % (2 * kTile.groups * kSlabRows) == 0);  // Two may share an x.
  return reinterpret_cast<const void*>(wgmma_kernel<Config, ScheduledTiles>);
}

}  // namespace tw::gpu
