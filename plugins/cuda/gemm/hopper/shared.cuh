// The layout of the Hopper GEMM's shared memory: barriers, the pipeline stages of x and of weights, scratch for Ortho
// patches, and the partial sums of split-K. The schedule sets the offsets.
#pragma once

#include "cuda/copy/pipeline.cuh"
#include "cuda/gemm/hopper/params.h"
#include "cuda/gemm/hopper/tile.h"

namespace tw::gpu {

__device__ __forceinline__ int cluster_rank() { return static_cast<int>(blockIdx.x); }

struct WgmmaBarriers {
  Pipeline pipeline;
  Mbarrier partials;
  Mbarrier waited;  // For the preceding kernel.
};
static_assert(sizeof(WgmmaBarriers) <= kBarrierBytes);

// Known to the compiler, unless the kernel serves several numbers of warpgroups.
template <WgmmaTile kTile>
__device__ __forceinline__ int groups_of(const WgmmaSchedule& schedule) {
  return kTile.fewest_groups != 0 ? schedule.groups : kTile.groups;
}

// Whether each copy of x goes to two blocks. Narrow tiles have no code for it.
template <WgmmaTile kTile>
__device__ __forceinline__ bool shares_x(const WgmmaSchedule& schedule) {
  return kTile.can_share() && schedule.share > 1;
}

template <WgmmaTile kTile>
struct WgmmaShared {
  using XPanel = SharedTile<uint16_t, kTile.tokens, kPanelColumns, Swizzle128>;
  using DenseSlab = SharedTile<uint16_t, kSlabRows, kPanelColumns, Swizzle128>;

  uint8_t* base;
  const WgmmaSchedule& schedule;

  [[nodiscard]] __device__ __forceinline__ int groups() const { return groups_of<kTile>(schedule); }
  [[nodiscard]] __device__ __forceinline__ int consumer_warps() const { return groups() * kGroupWarps; }

  [[nodiscard]] __device__ __forceinline__ WgmmaBarriers& barriers() const {
    return *reinterpret_cast<WgmmaBarriers*>(base);
  }
  // A stage has a slab's panels for each warpgroup along K.
  [[nodiscard]] __device__ __forceinline__ XPanel x(int stage, int panel) const {
    return {
        reinterpret_cast<uint16_t*>(base + kBarrierBytes + stage * schedule.x_stage_bytes + panel * XPanel::kBytes)};
  }
  // A stage's slabs lie as [row block][warpgroup along K].
  [[nodiscard]] __device__ __forceinline__ uint8_t* weights(int stage) const {
    return base + schedule.weights_offset + stage * schedule.weight_stage_bytes;
  }
  // Those of an FP8 x follow them, as [warpgroup along K][token].
  [[nodiscard]] __device__ __forceinline__ float* block_scales(int stage, int slab_bytes) const {
    return reinterpret_cast<float*>(weights(stage) + groups() * slab_bytes);
  }
  [[nodiscard]] __device__ __forceinline__ uint8_t* patch_scratch(int warp) const {
    return base + schedule.patches_offset + warp * kTile.patch_bytes();
  }
  // The parts of K's sums for the `index`th chunk that this block finishes.
  [[nodiscard]] __device__ __forceinline__ float* partials(int index) const {
    return reinterpret_cast<float*>(base + schedule.partials_offset) + index * schedule.partial_sums() * kChunkFloats;
  }

  [[nodiscard]] __device__ __forceinline__ Pipeline::Releaser releaser() const {
    return Pipeline::Releaser(barriers().pipeline, shares_x<kTile>(schedule) ? cluster_rank() ^ 1 : -1);
  }

  // The block's hardware barriers. The first two tell that its mbarriers are set up: one tells the loader of weights,
  // which must not wait for the consumers, and one the rest.
  __device__ __forceinline__ static RoleBarrier loaders() { return {15, 2 * kWarpThreads}; }
  [[nodiscard]] __device__ __forceinline__ RoleBarrier started() const {
    return {1, kTile.threads() + (groups() - kTile.groups) * kGroupThreads - kWarpThreads};
  }
  __device__ __forceinline__ static RoleBarrier x_requested() { return {14, 2 * kWarpThreads}; }
  [[nodiscard]] __device__ __forceinline__ NamedBarrier consumers() const { return {2, groups() * kGroupThreads}; }
  __device__ __forceinline__ static RoleBarrier output_staged(int group) {
    return {3 + group, kGroupThreads + kWarpThreads};
  }
  __device__ __forceinline__ static NamedBarrier warpgroup(int group) { return {7 + group, kGroupThreads}; }
};

struct TileOrigin {
  int token;
  int row;
};

template <WgmmaTile kTile>
__device__ __forceinline__ TileOrigin origin_of(const WgmmaParams& p, TileIndex tile) {
  return {p.first_token + tile.tokens * kTile.tokens,
          (kTile.is_dense() ? p.first_row : 0) + tile.rows * p.schedule.row_blocks * kSlabRows};
}

// The work source of a linear layer: the tiles that the host's schedule gives this block.
class ScheduledTiles {
 public:
  __device__ __forceinline__ explicit ScheduledTiles(const WgmmaParams& p) : schedule_(p.schedule) {}

  [[nodiscard]] __device__ __forceinline__ bool has_tile() const { return more_; }
  [[nodiscard]] __device__ __forceinline__ TileIndex tile() const { return schedule_.tile(unit_, cluster_rank()); }
  __device__ __forceinline__ void advance() {
    unit_ += schedule_.clusters;
    more_ = unit_ < schedule_.units();
  }

 private:
  const WgmmaSchedule& schedule_;
  int unit_ = static_cast<int>(blockIdx.y);
  bool more_ = true;
};

}  // namespace tw::gpu
