// The engine of the standard family, which uses no tensor cores: FP32 multiply-adds, or `dp4a` for INT8. A thread takes
// the weights that it would hold in an MMA, which are a quarter of K for two rows. Four threads add up at the end.
#pragma once

#include "cuda/gemm/portable/engine.cuh"
#include "cuda/weight_types/pairs.cuh"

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

// A thread's weights in one step, in FP32 and in the places of an MMA's A fragment.
template <Tile kTile>
struct DenseFloats {
  __device__ __forceinline__ static void load(const WarpOperands<kTile>& in, int band, int step, float2 (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const void* pair =
          dense_band<kTile>(in.bands, band).address(FragmentA::coord(lane_index(), i), {0, step * kStepColumns});
      weights[i] = load_float_pair(pair, 0, element_of(kTile.weight));
    }
  }
};

template <Tile kTile>
struct PackedFloats {
  const PortableParams& p;
  const RowUnits (&units)[kTile.bands];

  __device__ __forceinline__ void load(const WarpOperands<kTile>& in, int band, int step, float2 (&weights)[4]) const {
    const BandPlace place{in.bands + band * band_code_bytes(kTile.weight), in.slab, in.first_band + band};
    Decoders<kTile.weight>::in_f32(p.decode, units[band].factors, p.rounding, place, step, weights);
  }
};

template <Tile kTile>
class FloatEngine {
 public:
  __device__ __forceinline__ explicit FloatEngine(uint8_t* /*scratch*/) {}

  template <typename Floats, typename Meanwhile>
  __device__ __forceinline__ void multiply(const Floats& floats, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    meanwhile(0);
#pragma unroll 1
    for (int step = 0; step < kTile.columns() / kStepColumns; ++step) {
      float2 weights[kTile.bands][4];
#pragma unroll
      for (int band = 0; band < kTile.bands; ++band) floats.load(in, band, step, weights[band]);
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

  __device__ __forceinline__ void take(int band, BandSums<kTile>& sums) const { add_quarters(sums_[band], sums); }

 private:
  float sums_[kTile.bands][kTile.tokens][2] = {};
};

template <Tile kTile>
class Int8Engine {
 public:
  __device__ __forceinline__ explicit Int8Engine(uint8_t* /*scratch*/) {}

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

  __device__ __forceinline__ void take(int band, BandSums<kTile>& sums) const { add_quarters(sums_[band], sums); }

 private:
  int32_t sums_[kTile.bands][kTile.tokens][2] = {};
};

}  // namespace tw::gpu
