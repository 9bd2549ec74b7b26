// Mode a16 on Hopper: warpgroups that decode and multiply, then a warp that loads and one that stores.
#pragma once

#include "cuda/gemm/wgmma_loader.cuh"
#include "cuda/gemm/wgmma_output.cuh"

namespace tw::gpu {

// Every thread of a cluster passes its barrier the same number of times:
// - before the first signal to another block, whose mbarriers must be set up by then;
// - if x is shared, again at the end, since a block must not leave while the other still signals it.
// Partial sums that go into the ring put the first time off until `exchange_partials`.
class ClusterProtocol {
 public:
  __device__ __forceinline__ explicit ClusterProtocol(const WgmmaSchedule& schedule) : schedule_(schedule) {}

  __device__ __forceinline__ void arrive() const {
    if (meets_early()) cluster_arrive();
  }
  __device__ __forceinline__ void start_consumer() const {
    if (meets_early()) cluster_wait();
  }
  __device__ __forceinline__ void end_consumer() const {
    if (schedule_.share == 1) return;
    cluster_arrive();
    cluster_wait();
  }
  // Without multicast, the loader need not wait for anyone.
  __device__ __forceinline__ void start_copier() const {
    if (schedule_.share > 1) cluster_wait();
  }
  __device__ __forceinline__ void end_copier() const {
    if (schedule_.cluster() == 1) return;
    if (schedule_.share > 1 || !meets_early()) cluster_arrive();
    cluster_wait();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool meets_early() const {
    return schedule_.cluster() > 1 && !schedule_.partials_reuse_ring;
  }

  const WgmmaSchedule& schedule_;
};

template <WgmmaTile kTile>
__device__ __forceinline__ void run_copier(const WgmmaParams& p, WgmmaShared<kTile> shared, int copier) {
  const ClusterProtocol cluster(p.schedule);
  const Loader<kTile> loader(p, shared);
  if (copier == 0) {
    // Small layers are all latency, so the first weights are requested before anything else.
    if (elect_one()) {
      shared.barriers().pipeline.init(kTile.consumer_warps() * p.schedule.share);
      shared.barriers().partials.init(1);
      Mbarrier::publish();
      loader.request_early_weights();
      TW_TRACE(true, 1);
      expect_partials(shared);
    }
    __syncwarp();
    shared.started().arrive();
  } else {
    if (copier == 1 && elect_one()) TmaAtom<typename WgmmaShared<kTile>::XPanel>{p.x}.prefetch_map();
    shared.started().sync();
  }
  if constexpr (kTile.registers != 0) shrink_registers<kTile.producer_registers()>();
  cluster.arrive();
  cluster.start_copier();
  if (copier == 0) {
    if (elect_one()) loader.request_the_rest();
  } else if (kTile.stages_output() && copier == 1 && p.path == OutputPath::kStaged) {
    store_staged(p, shared);
  }
  __syncwarp();
  cluster.end_copier();
}

template <WgmmaTile kTile, FloatType kType>
__device__ __forceinline__ void run_consumer(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role) {
  const ClusterProtocol cluster(p.schedule);
  shared.started().sync();
  cluster.arrive();
  if constexpr (kTile.registers != 0) grow_registers<kTile.registers>();
  cluster.start_consumer();
  RingPosition position;
  for (const TileIndex tile : BlockTiles(p.schedule)) {
    const TileOutput<kTile, kType> output(p, shared, role, tile);
    Accumulators<kTile> acc{};
    pin(acc.sums);
    multiply_tile<kTile, kType>(p, shared, role, position, acc);
    TW_TRACE(threadIdx.x == 0, 6);
    output.write(acc, position);
    TW_TRACE(threadIdx.x == 0, 8);
  }
  cluster.end_consumer();
}

// The tile comes inside a type, since nvcc's host stubs cannot spell a struct as a template argument.
template <typename Config, FloatType kType>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    wgmma_kernel(const __grid_constant__ WgmmaParams p) {
  constexpr WgmmaTile kTile = Config::kTile;
  extern __shared__ __align__(kBarrierBytes) uint8_t shared_memory[];
  const WgmmaShared<kTile> shared{shared_memory, p.schedule};
  TW_TRACE(threadIdx.x == 0, 0);
  const int warp = warp_index();
  if (warp >= kTile.consumer_warps()) {
    run_copier(p, shared, warp - kTile.consumer_warps());
  } else {
    run_consumer<kTile, kType>(p, shared, WarpRole(p.schedule, warp));
  }
}

template <typename Config>
WgmmaEntry wgmma_entry() {
  return {Config::kTile,
          {reinterpret_cast<const void*>(wgmma_kernel<Config, FloatType::kF16>),
           reinterpret_cast<const void*>(wgmma_kernel<Config, FloatType::kBf16>)}};
}

}  // namespace tw::gpu
