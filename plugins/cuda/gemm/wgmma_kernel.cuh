// Mode a16 on Hopper: warpgroups that decode and multiply, then a warp that fetches weights and one that fetches x.
#pragma once

#include "cuda/gemm/wgmma_output.cuh"
#include "cuda/gemm/wgmma_producers.cuh"

namespace tw::gpu {

// Every thread passes the cluster's barrier the same number of times:
// - if x is shared, at the start, since multicast signals the other block's barriers, and at the end, since a block
//   must not leave while the other still does;
// - if K is split, once before the partial sums are sent, arriving as early as their destination allows.
class ClusterProtocol {
 public:
  __device__ __forceinline__ explicit ClusterProtocol(const WgmmaSchedule& schedule) : schedule_(schedule) {}

  __device__ __forceinline__ void start() const {
    if (schedule_.cluster() > 1 && !schedule_.partials_reuse_ring) cluster_arrive();
    if (schedule_.share > 1) cluster_wait();
  }
  __device__ __forceinline__ void end_producer() const {
    if (schedule_.cluster() == 1) return;
    if (schedule_.share > 1 || schedule_.partials_reuse_ring) cluster_arrive();
    cluster_wait();
  }
  // With a split, `exchange_partials` has done a consumer's part.
  __device__ __forceinline__ void end_consumer() const {
    if (schedule_.share == 1) return;
    cluster_arrive();
    cluster_wait();
  }

 private:
  const WgmmaSchedule& schedule_;
};

// The tile comes inside a type, since nvcc's host stubs cannot spell a struct as a template argument.
template <typename Config, FloatType kType>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    wgmma_kernel(const __grid_constant__ WgmmaParams p) {
  constexpr WgmmaTile kTile = Config::kTile;
  extern __shared__ __align__(kBarrierBytes) uint8_t shared_memory[];
  using Started = NamedBarrier<1, kTile.threads()>;
  const WgmmaShared<kTile> shared{shared_memory, p.schedule};
  const ClusterProtocol cluster(p.schedule);
  const int warp = warp_index();

  if (warp >= kTile.consumer_warps()) {
    const int producer = warp - kTile.consumer_warps();
    if (producer == 0) {
      shared.barriers().pipeline.init(2, kTile.consumer_warps() * p.schedule.share);
      if (lane_index() == 0) shared.barriers().partials.init(1);
      Mbarrier::publish();
      __syncwarp();
      Started::arrive();  // Small layers are all latency, so the weights are requested without waiting for anyone.
    } else {
      if (producer == 1 && elect_one()) TmaAtom<typename WgmmaShared<kTile>::XPanel>{&p.x}.prefetch_map();
      Started::sync();
    }
    if constexpr (kTile.registers != 0) shrink_registers<kTile.producer_registers()>();
    cluster.start();
    if (producer == 0) {
      if (elect_one()) produce_weights(p, shared);
    } else if (producer == 1) {
      if (elect_one()) produce_activations(p, shared);
    }
    __syncwarp();
    cluster.end_producer();
  } else {
    Started::sync();
    if constexpr (kTile.registers != 0) grow_registers<kTile.registers>();
    cluster.start();
    const WarpRole<kTile> role(p.schedule, warp);
    RingPosition position;
    if (p.tune[0] > 0 && warp >= kGroupWarps) {
      shared.barriers().pipeline.wait(position);
      const uint32_t start = clock();
      while (static_cast<uint32_t>(clock()) - start < p.tune[0] * (warp / kGroupWarps)) {
      }
    }
    for_each_tile(p.schedule, [&](TileIndex tile) {
      Accumulators<kTile> acc;
      multiply_tile<kTile, kType>(p, shared, role, position, acc);
      TileOutput<kTile, kType>(p, shared, role, tile).write(acc);
    });
    cluster.end_consumer();
  }
}

template <typename Config>
WgmmaEntry wgmma_entry() {
  return {Config::kTile,
          {reinterpret_cast<const void*>(wgmma_kernel<Config, FloatType::kF16>),
           reinterpret_cast<const void*>(wgmma_kernel<Config, FloatType::kBf16>)}};
}

}  // namespace tw::gpu
