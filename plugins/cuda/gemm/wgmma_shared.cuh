// A wgmma kernel's view of its shared memory.
#pragma once

#include "cuda/copy/pipeline.cuh"
#include "cuda/gemm/wgmma_params.h"
#include "cuda/gemm/wgmma_tile.h"

namespace tw::gpu {

struct WgmmaBarriers {
  Pipeline pipeline;
  Mbarrier partials;
};
static_assert(sizeof(WgmmaBarriers) <= kBarrierBytes);

template <WgmmaTile kTile>
struct WgmmaShared {
  using XPanel = SharedTile<uint16_t, kTile.tokens, kPanelColumns, Swizzle128>;

  uint8_t* base;
  const WgmmaSchedule& schedule;

  [[nodiscard]] __device__ __forceinline__ WgmmaBarriers& barriers() const {
    return *reinterpret_cast<WgmmaBarriers*>(base);
  }
  // A stage has two panels for each warpgroup along K.
  [[nodiscard]] __device__ __forceinline__ XPanel x(int stage, int panel) const {
    return {
        reinterpret_cast<uint16_t*>(base + kBarrierBytes + stage * schedule.x_stage_bytes + panel * XPanel::kBytes)};
  }
  // A stage's slabs lie as [row block][warpgroup along K].
  [[nodiscard]] __device__ __forceinline__ uint8_t* weights(int stage) const {
    return base + schedule.weights_offset + stage * schedule.weight_stage_bytes;
  }
  [[nodiscard]] __device__ __forceinline__ float* exchange(int warp) const {
    return reinterpret_cast<float*>(base + schedule.exchange_offset + warp * kExchangeBytes);
  }
  // One part of K's sums for the `index`th chunk that this block finishes.
  [[nodiscard]] __device__ __forceinline__ ChunkTile partial(int index, int part) const {
    return {reinterpret_cast<float*>(base + schedule.partials_offset) +
            (index * schedule.partial_sums() + part) * kChunkFloats};
  }
};

__device__ __forceinline__ int cluster_rank() { return static_cast<int>(blockIdx.x); }

// Calls `visit` for each tile of this block. Producers and consumers all follow this order.
template <typename Visit>
__device__ __forceinline__ void for_each_tile(const WgmmaSchedule& schedule, const Visit& visit) {
  int unit = static_cast<int>(blockIdx.y);
  do {
    visit(schedule.tile(unit, cluster_rank()));
    unit += schedule.clusters;
  } while (unit < schedule.units());
}

}  // namespace tw::gpu
