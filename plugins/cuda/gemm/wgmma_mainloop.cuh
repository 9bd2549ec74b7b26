// Decodes and multiplies one tile. Only wgmma's A may come from registers, so the product is transposed: the decoded
// weights are A, and the tokens are its N.
#pragma once

#include "cuda/gemm/wgmma_shared.cuh"
#include "cuda/mma/decode.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

// A consumer warp's part of a tile.
template <WgmmaTile kTile>
struct WarpRole {
  int warp;
  int k_group;
  int first_band;  // In the tile. A warp's bands are neighbours, so that its stores are wider.
  int slab;        // Where they lie in a stage.

  __device__ __forceinline__ WarpRole(const WgmmaSchedule& schedule, int warp_in_block) : warp(warp_in_block) {
    const int group = warp / kGroupWarps;
    k_group = group & (schedule.k_groups() - 1);
    first_band = ((group >> schedule.k_shift) * kGroupWarps + warp % kGroupWarps) * kTile.blocks;
    slab = (first_band / kGroupWarps << schedule.k_shift) + k_group;
  }
};

template <WgmmaTile kTile>
struct Accumulators {
  float sums[kTile.blocks][kTile.tokens / 2];

  // The MMA's rows r and r + 8 are the weight's rows 2r and 2r + 1.
  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int block, int index) const {
    const float* four = sums[block] + 4 * index;
    return {{four[0], four[2], four[1], four[3]}};
  }
};

inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;
using PanelFragments = uint32_t[kPanelSteps][4];

// A warp's weights in one stage. It decodes them in batches: one panel of one band each.
template <WgmmaTile kTile, FloatType kType, DecodeMath kMath, int kSpan>
class SlabReader {
 public:
  static constexpr int kBatches = 2 * kTile.blocks;

  __device__ __forceinline__ SlabReader(const DecodePlan& plan, WarpRole<kTile> role)
      : plan_(plan), band_(role.first_band % kGroupWarps) {}

  __device__ __forceinline__ void open(const uint8_t* slab) {
    slab_ = slab;
#pragma unroll
    for (int block = 0; block < kTile.blocks; ++block) {
      const BandTile tile{reinterpret_cast<const uint32_t*>(slab + (band_ + block) * BandTile::kBytes)};
      codes_[block] = BandCopy::load(tile, lane_index());
    }
  }

  __device__ __forceinline__ void decode(int batch, PanelFragments& a) {
    const int panel = batch / kTile.blocks;
    const int block = batch % kTile.blocks;
    const int pair = (band_ + block) * (kBandRows / 2) + lane_index() / 4;
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) {
      const int column = panel * kPanelColumns + step * kStepColumns;
      if (column % kSpan == 0) decoders_[block].load(plan_, slab_, column >> plan_.span_shift, pair);
      decoders_[block].decode(codes_[block].at[panel], step, a[step]);
    }
    pin(a);
  }

 private:
  const DecodePlan& plan_;
  int band_;
  const uint8_t* slab_ = nullptr;
  BandCopy::Fragment codes_[kTile.blocks];
  Decoder<kType, kMath> decoders_[kTile.blocks];
};

// `x` is the address of the stage's first panel, in units of 16 bytes.
template <WgmmaTile kTile, FloatType kType>
__device__ __forceinline__ void issue_batch(int batch, const PanelFragments& a, uint32_t x, Accumulators<kTile>& acc) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kPanelSteps; ++step) {
    const int offset = batch / kTile.blocks * WgmmaShared<kTile>::XPanel::kBytes + step * kStepColumns * 2;
    wgmma<kType, kTile.tokens>(acc.sums[batch % kTile.blocks], a[step], wgmma_descriptor(x + offset / 16));
  }
  wgmma_commit();
}

// While the tensor cores work on one batch, the next is decoded into other registers. No MMA stays in flight from one
// pass of the loop to the next: ptxas would then serialise them all.
template <WgmmaTile kTile, FloatType kType, DecodeMath kMath, int kSpan>
__device__ __forceinline__ void multiply_slabs(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole<kTile> role,
                                               RingPosition& position, Accumulators<kTile>& acc) {
  using Reader = SlabReader<kTile, kType, kMath, kSpan>;
  const WgmmaSchedule& schedule = p.schedule;
  Pipeline& pipeline = shared.barriers().pipeline;
  const Pipeline::Releaser releaser(pipeline, schedule.share > 1 ? 0 : cluster_rank(), schedule.share);
  Reader reader(p.decode, role);
  PanelFragments a[2];
  const auto start_stage = [&](bool exists) {
    pipeline.wait_if(exists, position);
    reader.open(shared.weights(position.stage) + role.slab * p.slab_bytes);
    reader.decode(0, a[0]);
  };

  int left = schedule.slabs(cluster_rank()).count - role.k_group;
  if constexpr (kTile.looks_ahead) start_stage(true);
#pragma unroll 1
  do {
    if constexpr (!kTile.looks_ahead) start_stage(true);
    const int stage = position.stage;
    const uint32_t x = shared_address(shared.x(stage, 2 * role.k_group).data) / 16;
    position.advance(schedule.stages);
    left -= schedule.k_groups();
#pragma unroll
    for (int batch = 0; batch < Reader::kBatches; ++batch) {
      issue_batch<kTile, kType>(batch, a[batch % 2], x, acc);
      if (batch + 1 < Reader::kBatches) {
        if (batch > 0) wgmma_wait<1>();
        reader.decode(batch + 1, a[(batch + 1) % 2]);
      } else if constexpr (kTile.looks_ahead) {
        wgmma_wait<1>();
        start_stage(left > 0);  // After the last stage, what this decodes is never used.
      }
    }
    wgmma_wait<0>();
    releaser.release(stage);
  } while (left > 0);
  pin(acc.sums);
}

// Each way of decoding has a loop of its own; all else in the kernel is shared.
template <WgmmaTile kTile, FloatType kType>
__device__ __forceinline__ void multiply_tile(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole<kTile> role,
                                              RingPosition& position, Accumulators<kTile>& acc) {
  acc = {};
  pin(acc.sums);
  const auto with_math = [&]<DecodeMath kMath>() {
    if (p.decode.fine()) {
      multiply_slabs<kTile, kType, kMath, fine_span(kMath)>(p, shared, role, position, acc);
    } else {
      multiply_slabs<kTile, kType, kMath, kSlabColumns>(p, shared, role, position, acc);
    }
  };
  if (p.decode.math == DecodeMath::kNative) {
    with_math.template operator()<DecodeMath::kNative>();
    return;
  }
  if constexpr (kType == FloatType::kBf16) {
    if (p.decode.math == DecodeMath::kTwoTerms) {
      with_math.template operator()<DecodeMath::kTwoTerms>();
      return;
    }
  }
  with_math.template operator()<DecodeMath::kFloat>();
}

}  // namespace tw::gpu
