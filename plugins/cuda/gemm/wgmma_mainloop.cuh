// Multiplies one tile. Only wgmma's A may come from registers, where weights are decoded, so the product is
// transposed: the weights are A, and the tokens are its N.
#pragma once

#include "cuda/gemm/wgmma_sums.cuh"
#include "cuda/mma/band_reader.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

using PanelFragments = uint32_t[kPanelSteps][4];

template <typename Reader>
__device__ __forceinline__ void decode_panel(Reader& reader, int panel, PanelFragments& a) {
#pragma unroll
  for (int step = 0; step < kPanelSteps; ++step) reader.decode(panel * kPanelSteps + step, a[step]);
  pin(a);
}

// `x` describes the panel.
template <WgmmaTile kTile, ValueType kType>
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
template <WgmmaTile kTile, ValueType kType, DecodeMath kMath, int kSpan>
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

  int left = role.slabs(schedule);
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

// With no registers to fill, one stage's MMAs can stay in flight while the next are issued.
template <WgmmaTile kTile, ValueType kType>
__device__ __forceinline__ void multiply_dense(WgmmaShared<kTile> shared, WarpRole role, RingPosition& position,
                                               Accumulators<kTile>& acc) {
  const WgmmaSchedule& schedule = shared.schedule;
  const Pipeline::Releaser releaser = shared.releaser();
  const uint32_t first_weights =
      warp_uniform(shared_address(shared.weights(0) + role.group() * WgmmaShared<kTile>::DenseSlab::kBytes) / 16);
  const uint32_t first_x = warp_uniform(shared_address(shared.x(0, role.k_group).data) / 16);
  const int slabs = role.slabs(schedule);
  int previous = 0;
#pragma unroll 1
  for (int slab = 0; slab < slabs; ++slab) {
    const uint64_t weights = wgmma_descriptor(first_weights + position.stage * (schedule.weight_stage_bytes >> 4));
    const uint64_t x = wgmma_descriptor(first_x + position.stage * (schedule.x_stage_bytes >> 4));
    shared.barriers().pipeline.wait_until_full(position);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) {
      const int offset = step * kStepColumns * 2 / 16;
      wgmma<kType, kTile.tokens>(acc.sums, weights + offset, x + offset);
    }
    wgmma_commit();
    wgmma_wait<1>();
    releaser.release(previous, slab > 0);
    previous = position.stage;
    position.advance(schedule.stages);
  }
  wgmma_wait<0>();
  releaser.release(previous);
  pin(acc.sums);
}

}  // namespace tw::gpu
