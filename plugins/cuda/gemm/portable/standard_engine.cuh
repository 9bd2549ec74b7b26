// The standard family: FP32 multiply-adds, or `dp4a` for INT8. A thread keeps the weights that an MMA would give it, so
// it sums a quarter of K for its rows, and four threads add up at the end.
#pragma once

#include "cuda/gemm/portable/engine.cuh"

namespace tw::gpu {

// Adds up the four threads' parts, and leaves each its own in an MMA's order.
template <typename T, int kTokens>
__device__ __forceinline__ void add_quarters(const T (&parts)[kTokens][2], T (&sums)[kTokens / 2]) {
#pragma unroll
  for (int i = 0; i < 2 * kTokens; ++i) {
    const int token = i / 2;
    T sum = parts[token][i % 2];
    sum += __shfl_xor_sync(kWholeWarp, sum, 1);
    sum += __shfl_xor_sync(kWholeWarp, sum, 2);
    T& own = sums[token / kChunkTokens * 4 + i % 2 * 2 + token % 2];
    if (token / 2 % 4 == 0 || token / 2 % 4 == lane_index() % 4) own = sum;
  }
}

template <Tile kTile, ValueType kType>
class StandardEngine {
 public:
  __device__ __forceinline__ explicit StandardEngine(uint8_t* /*scratch*/) {}

  // It decodes its weights itself.
  template <typename Meanwhile>
  __device__ __forceinline__ void multiply(const TiledParams& p, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    meanwhile(0);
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

  __device__ __forceinline__ void take(int band, BandSums<kTile, kType>& sums) const {
    add_quarters(sums_[band], sums);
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

template <Tile kTile>
class StandardEngine<kTile, ValueType::kInt8> {
 public:
  __device__ __forceinline__ explicit StandardEngine(uint8_t* /*scratch*/) {}

  template <typename Fragments, typename Meanwhile>
  __device__ __forceinline__ void multiply(Fragments& weights, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    weights.open(in);
    meanwhile(0);
#pragma unroll
    for (int step = 0; step < kTile.columns() / kStepColumns; ++step) {
      uint32_t a[kTile.bands][4];
#pragma unroll
      for (int band = 0; band < kTile.bands; ++band) weights.load(band, step, a[band]);
#pragma unroll
      for (int i = 0; i < 2 * kTile.tokens; ++i) {
        const int half = i % 2;
        const Coord at{i / 2, step * kStepColumns + FragmentA::coord(lane_index(), 2 * half).column};
        const int x = *reinterpret_cast<const int*>(in.x.address(at));
#pragma unroll
        for (int j = 0; j < 2 * kTile.bands; ++j) {
          int32_t& sum = sums_[j / 2][i / 2][j % 2];
          sum = __dp4a(static_cast<int>(a[j / 2][2 * half + j % 2]), x, sum);
        }
      }
    }
  }

  __device__ __forceinline__ void take(int band, BandSums<kTile, ValueType::kInt8>& sums) const {
    add_quarters(sums_[band], sums);
  }

 private:
  int32_t sums_[kTile.bands][kTile.tokens][2] = {};
};

}  // namespace tw::gpu
