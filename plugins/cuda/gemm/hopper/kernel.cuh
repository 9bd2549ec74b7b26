// The tuned family on Hopper: warpgroups that multiply, then two warps that load and one that stores.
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
    shared.barriers().pipeline.init(shared.consumer_warps() * p.schedule.share, kLoaders);
    shared.barriers().partials.init(1);
    Mbarrier::publish();
    using Atom = TmaAtom<typename WgmmaShared<kTile>::XPanel>;
    if (p.edge_tile != 0) Atom{p.x}.prefetch_map();
    if (p.edge_tile >= 0) Atom{p.edge_x}.prefetch_map();
  }
  __syncwarp();
  shared.loaders().arrive();
  shared.started().arrive();
}

template <WgmmaTile kTile>
__device__ __forceinline__ void run_copier(const WgmmaParams& p, WgmmaShared<kTile> shared, Copier copier) {
  if constexpr (kTile.registers != 0) shrink_registers<kTile.producer_registers()>();
  if (copier == Copier::kWeights) {
    if (meets_at_start(p.schedule)) cluster_arrive();
    load_weights(p, shared);
  } else if (!kTile.stages_output() || copier == Copier::kX) {
    set_up(p, shared);
    if (meets_at_start(p.schedule)) cluster_arrive();
    load_x(p, shared);
    if (elect_one()) expect_partials(shared);
  } else if constexpr (kTile.stages_output()) {
    if (meets_at_start(p.schedule)) cluster_arrive();
    shared.started().sync();
    if (meets_at_start(p.schedule)) cluster_wait();
    if (copier == Copier::kOutput && p.path == OutputPath::kStaged) store_staged(p, shared);
  }
  __syncwarp();
  if (p.schedule.split == 1 || meets_at_start(p.schedule)) return;
  cluster_arrive();
  cluster_wait();
}

template <WgmmaTile kTile, ValueType kType>
__device__ __forceinline__ void run_consumer(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role) {
  // Mode a8 decodes nothing without them, so they are asked for ahead of the weights, and then a tile ahead.
  const auto prefetch_bounds = [&](const BlockTiles& next) {
    if (kTile.int8 && next != BlockTiles::end())
      RowBounds::prefetch(p.row_bounds, p.correction.stream, role.band_in_weight(p.schedule, *next), p.row_blocks);
  };
  const auto start = [&] {
    shared.started().sync();
    if constexpr (kTile.registers != 0) grow_registers<kTile.registers>();
    if (meets_at_start(p.schedule)) cluster_wait();
  };
  if (meets_at_start(p.schedule)) cluster_arrive();
  BlockTiles ahead(p.schedule);
  // For few tokens the bounds are loaded, and the output is prepared, while the loaders start.
  bool started = !kTile.finishes_in_pairs();
  if (started) {
    prefetch_bounds(ahead);
    start();
  }
  RingPosition position;
  for (const TileIndex tile : BlockTiles(p.schedule)) {
    const RowBounds bounds =
        kTile.int8 ? RowBounds(p.row_bounds, p.correction.stream, role.band_in_weight(p.schedule, tile), p.row_blocks)
                   : RowBounds();
    const TileOutput<kTile, kType> output(p, shared, role, tile);
    if (!started) start();
    started = true;
    Accumulators<kTile> acc{};
    if constexpr (kTile.dense) {
      multiply_dense<kTile, kType>(shared, role, position, acc);
      output.restore_range(acc);
    } else {
      multiply_packed<kTile, kType>(p, shared, role, tile, bounds, position, acc);
      ++ahead;
      prefetch_bounds(ahead);
    }
    output.write(acc, position);
  }
}

// The tile comes inside a type, since nvcc's host stubs cannot spell a struct as a template argument.
template <typename Config, ValueType kType>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    wgmma_kernel(const __grid_constant__ WgmmaParams p) {
  constexpr WgmmaTile kTile = Config::kTile;
  extern __shared__ __align__(kBarrierBytes) uint8_t shared_memory[];
  const WgmmaShared<kTile> shared{shared_memory, p.schedule};
  const int warp = warp_index();
  if (warp >= shared.consumer_warps()) {
    run_copier(p, shared, static_cast<Copier>(warp - shared.consumer_warps()));
  } else {
    run_consumer<kTile, kType>(p, shared, WarpRole(p.schedule, warp));
  }
}

template <typename Config>
WgmmaEntry wgmma_entry() {
  WgmmaEntry entry{Config::kTile, {}};
  const auto add = [&]<ValueType kType>() {
    entry.kernels[static_cast<int>(kType)] = reinterpret_cast<const void*>(wgmma_kernel<Config, kType>);
  };
  if constexpr (Config::kTile.int8) {
    add.template operator()<ValueType::kInt8>();
  } else {
    add.template operator()<ValueType::kF16>();
    add.template operator()<ValueType::kBf16>();
  }
  return entry;
}

}  // namespace tw::gpu
