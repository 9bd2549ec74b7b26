// The standard family: FP32 multiply-adds. A thread keeps the weights that an MMA would give it, so it sums a quarter
// of K for its rows, and four threads add up at the end.
#pragma once

#include "cuda/mma/decode.cuh"
#include "cuda/mma/fragment_layout.h"
#include "cuda/tiled/dense_feed.cuh"

namespace tw::gpu {

template <Tile kTile, ValueType kType>
class StandardEngine {
 public:
  __device__ __forceinline__ explicit StandardEngine(uint8_t* /*scratch*/) {}

  template <typename Variant, typename Meanwhile>
  __device__ __forceinline__ void multiply(const TiledParams& p, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    meanwhile();
#pragma unroll 1
    for (int step = 0; step < kTile.columns() / kStepColumns; ++step) {
      float2 weights[kTile.bands][4];
#pragma unroll
      for (int band = 0; band < kTile.bands; ++band) {
        if constexpr (kTile.dense) {
          widen(dense_band<kType>(in.bands, band), step, weights[band]);
        } else {
          decode(p, in, band, step, weights[band]);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kTile.tokens; ++i) {
        const int half = i / kTile.tokens;
        const int token = i % kTile.tokens;
        const int column = step * kStepColumns + FragmentA::coord(lane_index(), 2 * half).column;
        const float2 x = *reinterpret_cast<const float2*>(in.x.address({token, column}));
#pragma unroll
        for (int j = 0; j < 2 * kTile.bands; ++j) {
          const float2 w = weights[j / 2][2 * half + j % 2];
          float& sum = sums_[j / 2][token][j % 2];
          sum = fmaf(w.y, x.y, fmaf(w.x, x.x, sum));
        }
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int band, int index) const {
    ChunkSums own{};
#pragma unroll
    for (int i = 0; i < 2 * kChunkTokens; ++i) {
      float sum = sums_[band][index * kChunkTokens + i / 2][i % 2];
      sum += __shfl_xor_sync(kWholeWarp, sum, 1);
      sum += __shfl_xor_sync(kWholeWarp, sum, 2);
      if (i / 4 == lane_index() % 4) own.at[i % 4] = sum;
    }
    return own;
  }

 private:
  __device__ __forceinline__ static void widen(DenseBand<kType> band, int step, float2 (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const void* pair = band.address(FragmentA::coord(lane_index(), i), {0, step * kStepColumns});
      weights[i] = load_float_pair(pair, 0, kType);
    }
  }

  __device__ __forceinline__ static void decode(const TiledParams& p, const WarpOperands<kTile>& in, int band, int step,
                                                float2 (&weights)[4]) {
    Decoder<ValueType::kF16, DecodeMath::kFloat> decoder;
    decoder.load(p.decode, in.slab, {p.decode, (in.first_band + band) * kBandRows / 2 + lane_index() / 4},
                 (step * kStepColumns >> p.decode.span_shift) * (kSlabRows / 2));
    const BandTile tile{reinterpret_cast<const uint32_t*>(in.bands + band * BandTile::kBytes)};
    const uint32_t* words = tile.address(BandCopy::coord(lane_index(), 0, {step / kPanelSteps, 0}));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = decoder.unrounded(words[fragment_word(step % kPanelSteps, i)] >> (8 * fragment_byte(step)), i % 2);
    }
    if (p.rounding == ValueType::kF32) return;
#pragma unroll
    for (float2& pair : weights) pair = {round_to(pair.x, p.rounding), round_to(pair.y, p.rounding)};
  }

  float sums_[kTile.bands][kTile.tokens][2] = {};
};

}  // namespace tw::gpu
