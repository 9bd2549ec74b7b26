// Multiplies one tile. Only wgmma's A may come from registers, where weights are decoded, so the product is
// transposed: the weights are A, and the tokens are its N.
#pragma once

#include "cuda/epilogue/int8_sums.cuh"
#include "cuda/gemm/wgmma_sums.cuh"
#include "cuda/mma/band_reader.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

// Half a slab's weights. It is a panel of 16-bit x, or half a panel of INT8.
template <ValueType kType>
struct HalfSlab {
  static constexpr int kSteps = slab_steps(kType) / 2;

  uint32_t a[kSteps][4];

  template <typename Reader>
  __device__ __forceinline__ void decode(Reader& reader, int half) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) reader.decode(half * kSteps + step, a[step]);
    pin(a);
  }

  // `x` describes the slab's.
  template <WgmmaTile kTile>
  __device__ __forceinline__ void multiply(uint64_t x, int half, Sum<kType> (&sums)[kTile.tokens / 2]) const {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int step = half * kSteps + i;
      const int offset =
          step / kPanelSteps * WgmmaShared<kTile>::XPanel::kBytes + step % kPanelSteps * kStepColumns * 2;
      wgmma<kType, kTile.tokens>(sums, a[i], x + offset / 16);
    }
    wgmma_commit();
  }
};

// While the tensor cores work on one half of a slab, the next is decoded into other registers. No MMA stays in flight
// from one pass of the loop to the next: ptxas would then serialise them all.
template <WgmmaTile kTile, ValueType kType, typename Variant>
__device__ __forceinline__ void multiply_slabs(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                               const BandUnits<kType>& units, RingPosition& position,
                                               Sum<kType> (&sums)[kTile.tokens / 2]) {
  constexpr bool kLooksAhead = kTile.looks_ahead && !Variant::kPatched;  // A patch writes to its stage.
  const WgmmaSchedule& schedule = p.schedule;
  const Pipeline::Releaser releaser = shared.releaser();
  const int slab_offset = warp_uniform(schedule.weights_offset + role.group() * p.slab_bytes);
  const uint32_t first_x = warp_uniform(shared_address(shared.x(0, kTile.panels() * role.k_group).data) / 16);
  const int x_step = warp_uniform(schedule.x_stage_bytes / 16);
  BandReader<kType, Variant> reader(p.decode, p.correction, units, role.band_in_slab());
  const int cell_offset =
      Variant::kPatched
          ? warp_uniform(schedule.weights_offset + kTile.groups * p.slab_bytes + role.group() * schedule.cell_bytes)
          : 0;
  HalfSlab<kType> halves[2];
  const auto start_stage = [&](bool exists) {
    if (exists) shared.barriers().pipeline.wait_until_full(position);
    uint8_t* stage = shared.base + position.stage * schedule.weight_stage_bytes;
    reader.open(stage + slab_offset + role.band_in_slab() * BandTile::kBytes, stage + slab_offset,
                reinterpret_cast<const uint32_t*>(stage + cell_offset));
    halves[0].decode(reader, 0);
  };

  int left = role.slabs(schedule);
  if constexpr (kLooksAhead) start_stage(true);
#pragma unroll 1
  do {
    if constexpr (!kLooksAhead) start_stage(true);
    const int stage = position.stage;
    const uint64_t x = wgmma_descriptor(first_x + stage * x_step);
    position.advance(schedule.stages);
    --left;
    halves[0].template multiply<kTile>(x, 0, sums);
    halves[1].decode(reader, 1);
    halves[1].template multiply<kTile>(x, 1, sums);
    if constexpr (kLooksAhead) {
      wgmma_wait<1>();
      start_stage(left > 0);  // After the last stage, what this decodes is never used.
    }
    wgmma_wait<0>();
    releaser.release(stage);
  } while (left > 0);
  pin(sums);
}

// Leaves the products of a 4-bit weight in `acc`, in mode a16 still times the range factor.
template <WgmmaTile kTile, ValueType kType>
__device__ __forceinline__ void multiply_packed(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                                TileIndex tile, RingPosition& position, Accumulators<kTile>& acc) {
  const BandWork work = role.work<kTile>(p.schedule, tile);
  const RowBounds bounds =
      kTile.int8 ? RowBounds(p.row_bounds, p.correction.stream, work.band, p.row_blocks) : RowBounds();
  // Alpha and the scales may be that kernel's output. The first stage's x waits for it in any case.
  if (kTile.int8 || p.correction.stream.alpha.address != nullptr) wait_for_predecessor();
  const BandUnits<kType> units(p.correction, p.decode.range_factor, bounds);
  const auto multiply = [&](auto& sums) TW_INLINE_LAMBDA {
    pin(sums);
    visit_variant<kType>(p.decode, [&](auto variant) TW_INLINE_LAMBDA {
      multiply_slabs<kTile, kType, decltype(variant)>(p, shared, role, units, position, sums);
    });
  };
  if constexpr (kTile.int8) {
    const TokenScales<kTile.tokens> scales(p.x_scales, work.token, p.correction.tokens);
    int32_t sums[kTile.tokens / 2] = {};
    multiply(sums);
    apply_grids(sums, units.grids, acc.sums);
    gather_entries(p.correction, units, work, p.row_blocks, acc.sums);
    scales.apply(acc.sums);
  } else {
    multiply(acc.sums);
    if (p.correction.stream.cells != nullptr) wait_for_predecessor();  // This thread may read x itself.
    gather_entries(p.correction, units, work, p.row_blocks, acc.sums);
  }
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
  pin(acc.sums);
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
