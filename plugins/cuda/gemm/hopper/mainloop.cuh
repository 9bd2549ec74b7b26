// The main loops of the Hopper GEMM: a consumer warpgroup multiplies one tile, one pipeline stage after another.
//
// Weights are decoded in registers, and wgmma can take only its A operand from there. So the kernel computes the
// transposed product: the weights are A, and the tokens lie along the instruction's N.
#pragma once

#include "cuda/gemm/hopper/fp8_mainloop.cuh"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

// Half a slab's weights. It is a panel of 16-bit x, or half a panel of INT8.
template <ComputeType kType>
struct HalfSlab {
  static constexpr int kSteps = slab_steps(kType) / 2;

  uint32_t a[kSteps][4];

  template <typename Reader>
  __device__ __forceinline__ void decode(Reader& reader, int half) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) reader.decode(half * kSteps + step, a[step]);
    pin(a);
  }

  template <typename Reader>
  __device__ __forceinline__ void take(Reader& reader, int half) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) reader.take(half * kSteps + step, a[step]);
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
template <WgmmaTile kTile, typename Decoder, bool kSumsEntries>
__device__ __forceinline__ void multiply_by_halves(SlabFeed<kTile, Decoder, kSumsEntries>& feed,
                                                   Sum<kTile.compute> (&sums)[kTile.tokens / 2]) {
  HalfSlab<kTile.compute> halves[2];
  const auto start_stage = [&](bool exists, int held = 0) {
    if (Decoder::kPatched && !exists) return;  // A patch may have overwritten the codes.
    feed.open(exists, held);
    halves[0].decode(feed.reader(), 0);
  };

  if constexpr (kTile.looks_ahead) start_stage(true);
#pragma unroll 1
  do {
    if constexpr (!kTile.looks_ahead) start_stage(true);
    const auto taken = feed.take();
    halves[0].template multiply<kTile>(taken.x, 0, sums);
    halves[1].decode(feed.reader(), 1);
    halves[1].template multiply<kTile>(taken.x, 1, sums);
    if constexpr (kTile.looks_ahead) {
      wgmma_wait<1>();
      start_stage(feed.has_more(), taken.stage);  // After the last stage, what this decodes is never used.
    }
    feed.sum_entries(taken);
    wgmma_wait<0>();
    feed.release(taken);
  } while (feed.has_more());
}

// Corrected INT8 weights wait in shared memory, so the whole next slab is made while the tensor cores work on this one.
template <WgmmaTile kTile, typename Decoder, bool kSumsEntries>
__device__ __forceinline__ void multiply_corrected(SlabFeed<kTile, Decoder, kSumsEntries>& feed,
                                                   Sum<kTile.compute> (&sums)[kTile.tokens / 2]) {
  const auto prepare = [&] {
    feed.open();
    feed.reader().prepare(0);
  };
  prepare();
#pragma unroll 1
  do {
    const auto taken = feed.take();
    HalfSlab<kTile.compute> halves[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) halves[half].take(feed.reader(), half);
#pragma unroll
    for (int half = 0; half < 2; ++half) halves[half].template multiply<kTile>(taken.x, half, sums);
    if (feed.has_more()) prepare();
    wgmma_wait<0>();
    feed.release(taken);
  } while (feed.has_more());
}

// mma.sync needs the registers of one step only, so a block can have more warps.
template <WgmmaTile kTile, typename Decoder, bool kSumsEntries>
__device__ __forceinline__ void multiply_by_steps(SlabFeed<kTile, Decoder, kSumsEntries>& feed,
                                                  Sum<kTile.compute> (&sums)[kTile.tokens / 2]) {
  using Panel = typename WgmmaShared<kTile>::XPanel;
  constexpr bool kWide = kTile.token_chunks() > 1;
  const uint32_t own =
      kept(Panel::byte_offset(matrix_row<std::conditional_t<kWide, FragmentWideB, FragmentB>>(lane_index())));
#pragma unroll 1
  do {
    feed.open();
    const auto taken = feed.take();
    const uint32_t x = static_cast<uint32_t>(taken.x) * 16 + own;
    uint32_t b[4];
#pragma unroll
    for (int step = 0; step < slab_steps(kTile.compute); ++step) {
      // Under the swizzle, a step along a row is an XOR.
      const uint32_t row = (x ^ step % kPanelSteps * kStepColumns * 2) + step / kPanelSteps * Panel::kBytes;
      if (kWide || step % 2 == 0) load_matrices(__cvta_shared_to_generic(row), b);
      uint32_t a[4];
      feed.reader().decode(step, a);
#pragma unroll
      for (int chunk = 0; chunk < kTile.token_chunks(); ++chunk) {
        const int half = kWide ? chunk : step % 2;
        mma<kTile.compute>(*reinterpret_cast<Sum<kTile.compute>(*)[4]>(sums + 4 * chunk), a, b[2 * half],
                           b[2 * half + 1]);
      }
    }
    feed.sum_entries(taken);
    feed.release(taken);
  } while (feed.has_more());
}

template <WgmmaTile kTile, typename Decoder, bool kSumsEntries>
__device__ __forceinline__ void run_main_loop(const WgmmaParams& p, SlabFeed<kTile, Decoder, kSumsEntries>& feed,
                                              Sum<kTile.compute> (&sums)[kTile.tokens / 2]) {
  if constexpr (kTile.is_fp8()) {
    if (p.x_scales.by_blocks) {
      multiply_fp8<true>(feed, sums);
    } else {
      multiply_fp8<false>(feed, sums);
    }
  } else if constexpr (kTile.by_warps) {
    multiply_by_steps(feed, sums);
  } else if constexpr (kTile.is_a8() && Decoder::kPatched) {
    multiply_corrected(feed, sums);
  } else {
    multiply_by_halves(feed, sums);
  }
}

// Those of an Ortho stream that the main loop could not take.
template <WgmmaTile kTile>
__device__ __forceinline__ void add_large_entries(const WgmmaParams& p, const BandUnits<kTile.compute>& units,
                                                  const BandWork& work, Accumulators<kTile>& acc) {
  if constexpr (kTile.takes_ortho()) {
    // This thread may read x itself. In mode a8 it has waited already.
    if (!kTile.is_a8() && p.correction.stream.cells != nullptr) wait_for_predecessor();
    gather_entries<kTile.compute>(p.correction, p.decode, units, work, acc.sums);
  }
}

// Leaves the products of a packed weight in `acc`, in mode a16 still times the range factor.
template <WgmmaTile kTile>
__device__ __forceinline__ void multiply_packed(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                                TileIndex tile, const RowBounds& bounds, RingPosition& position,
                                                Accumulators<kTile>& acc) {
  constexpr ComputeType kType = kTile.compute;
  const BandWork work = role.work<kTile>(p, tile);
  // Alpha and the scales may be that kernel's output. The first stage's x waits for it in any case.
  if (kTile.is_a8() || p.correction.stream.alpha.address != nullptr) wait_for_predecessor();
  const BandUnits<kType> units(p.correction, p.decode, bounds);
  const auto multiply = [&](auto& sums, auto sums_entries) TW_INLINE_LAMBDA {
    constexpr bool kSumsEntries = decltype(sums_entries)::value;
    pin(sums);
    Decoders<kTile.weight>::template visit<kType, kTile.takes_ortho() && !kSumsEntries>(
        p.decode, [&](auto tag) TW_INLINE_LAMBDA {
          using Decoder = decltype(tag)::Type;
          const auto own_units = units_by_row<Decoder::kScalesRows>(units, p.correction, p.decode, work.place);
          SlabFeed<kTile, Decoder, kSumsEntries> feed(p, shared, role, own_units, position);
          run_main_loop(p, feed, sums);
          pin(sums);
          if constexpr (Decoder::kScalesRows) own_units.restore(sums);
          feed.finish(sums);
        });
  };
  const bool by_rows = p.decode.is_by_rows<kTile.weight>();
  const auto token_scales = [&] {
    return TokenScales<kTile.tokens>(p.x_scales, work.token,
                                     kTile.is_grouped() ? work.token + tile.own.count : p.correction.tokens);
  };
  if constexpr (kType == ComputeType::kInt8) {
    const auto scales = token_scales();
    int32_t sums[kTile.tokens / 2] = {};
    multiply(sums, std::false_type{});
    scale_by_rows(sums, by_rows ? bounds.base : units.steps(), acc.sums);
    add_large_entries(p, units, work, acc);
    scales.apply(acc.sums);
  } else {
    if constexpr (kTile.can_sum_entries()) {
      if (p.sums_entries) {
        multiply(acc.sums, std::true_type{});
        return;
      }
    }
    multiply(acc.sums, std::false_type{});
    if (by_rows) scale_by_rows(acc.sums, bounds.base, acc.sums);
    if (kTile.is_fp8() && !p.x_scales.by_blocks) token_scales().apply(acc.sums);
    add_large_entries(p, units, work, acc);
  }
}

// With no registers to fill, one stage's MMAs can stay in flight while the next are issued.
template <WgmmaTile kTile>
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
      wgmma<kTile.compute, kTile.tokens>(acc.sums, weights + offset, x + offset);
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
