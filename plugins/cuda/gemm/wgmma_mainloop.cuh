// Decodes and multiplies one tile. Only wgmma's A may come from registers, so the product is transposed: the decoded
// weights are A, and the tokens are its N.
#pragma once

#include "cuda/gemm/wgmma_shared.cuh"
#include "cuda/mma/band_reader.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

// A consumer warp's part of a tile.
struct WarpRole {
  int warp;
  int k_group;
  int band;  // In the tile.

  __device__ __forceinline__ WarpRole(const WgmmaSchedule& schedule, int warp_in_block)
      : warp(warp_in_block),
        k_group(group() & (schedule.k_groups() - 1)),
        band((group() >> schedule.k_shift) * kGroupWarps + band_in_slab()) {}

  // Also the place of its slab in a stage.
  [[nodiscard]] __device__ __forceinline__ int group() const { return quotient(warp, kGroupWarps); }
  [[nodiscard]] __device__ __forceinline__ int band_in_slab() const { return warp & (kGroupWarps - 1); }
};

template <WgmmaTile kTile>
struct Accumulators {
  float sums[kTile.tokens / 2];

  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int index) const { return chunk_from_mma(sums + 4 * index); }
};

using PanelFragments = uint32_t[kPanelSteps][4];

template <typename Reader>
__device__ __forceinline__ void decode_panel(Reader& reader, int panel, PanelFragments& a) {
#pragma unroll
  for (int step = 0; step < kPanelSteps; ++step) reader.decode(panel * kPanelSteps + step, a[step]);
  pin(a);
}

// `x` describes the panel.
template <WgmmaTile kTile, FloatType kType>
__device__ __forceinline__ void multiply_panel(const PanelFragments& a, uint64_t x, Accumulators<kTile>& acc) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kPanelSteps; ++step) {
    wgmma<kType, kTile.tokens>(acc.sums, a[step], x + step * kStepColumns * 2 / 16);
  }
  wgmma_commit();
}

// While the tensor cores work on one panel, the next is decoded into other registers. No MMA stays in flight from one
// pass of the loop to the next: ptxas would then serialise them all.
template <WgmmaTile kTile, FloatType kType, DecodeMath kMath, int kSpan>
__device__ __forceinline__ void multiply_slabs(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                               RingPosition& position, Accumulators<kTile>& acc) {
  const WgmmaSchedule& schedule = p.schedule;
  const Pipeline::Releaser releaser = shared.releaser();
  const int slab_offset = warp_uniform(schedule.weights_offset + role.group() * p.slab_bytes);
  const uint32_t first_x = warp_uniform(shared_address(shared.x(0, 2 * role.k_group).data) / 16);
  const int x_step = warp_uniform(schedule.x_stage_bytes / 16);
  BandReader<kType, kMath, kSpan> reader(p.decode, role.band_in_slab());
  PanelFragments a[2];
  const auto start_stage = [&](bool exists) {
    if (exists) shared.barriers().pipeline.wait_until_full(position);
    const uint8_t* slab = shared.base + slab_offset + position.stage * schedule.weight_stage_bytes;
    reader.open(slab + role.band_in_slab() * BandTile::kBytes, slab);
    decode_panel(reader, 0, a[0]);
  };

  int left = ((schedule.slabs(cluster_rank()).count - role.k_group - 1) >> schedule.k_shift) + 1;
  if constexpr (kTile.looks_ahead) start_stage(true);
#pragma unroll 1
  do {
    if constexpr (!kTile.looks_ahead) start_stage(true);
    const int stage = position.stage;
    const uint64_t x = wgmma_descriptor(first_x + stage * x_step);
    position.advance(schedule.stages);
    --left;
    multiply_panel<kTile, kType>(a[0], x, acc);
    decode_panel(reader, 1, a[1]);
    multiply_panel<kTile, kType>(a[1], x + WgmmaShared<kTile>::XPanel::kBytes / 16, acc);
    if constexpr (kTile.looks_ahead) {
      wgmma_wait<1>();
      start_stage(left > 0);  // After the last stage, what this decodes is never used.
    }
    wgmma_wait<0>();
    releaser.release(stage);
  } while (left > 0);
  pin(acc.sums);
}

}  // namespace tw::gpu
