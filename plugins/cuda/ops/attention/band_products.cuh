// Attention's two products on mma.sync, for a warp with `kBands` bands of rows and `kKeys` keys in shared memory.
#pragma once

#include "cuda/mma/matrix_copy.cuh"
#include "cuda/ops/attention/band_softmax.cuh"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

template <int kHeadSize, int kKeys, int kBands, ComputeType kType>
struct BandProducts {
  using Band = BandSoftmax<kHeadSize, kKeys, kType>;
  using Weights = uint32_t[kBands][kKeys / 16][4];  // As A fragments.

  // Finds the keys' weights, and leaves the bands ready for their values.
  template <typename Queries, typename Keys>
  __device__ __forceinline__ static void weigh_keys(Queries queries, Keys keys, int first_key, const KeyBounds& bounds,
                                                    Band (&bands)[kBands], Weights& weights) {
    typename Band::Scores scores[kBands] = {};
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 16) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) MatrixCopy<FragmentA>::load(queries, {16 * band, column}, a[band]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        MatrixCopy<FragmentWideB>::load(keys, {key, column}, b);
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply(scores[band] + key / 2, a[band], b);
      }
    }
    if (bounds.needs_mask(first_key, kKeys)) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) bands[band].mask(first_key, scores[band]);
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      bands[band].weigh(scores[band]);
      bands[band].decay();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) Band::round(scores[band], step, weights[band][step]);
    }
  }

  template <typename Values>
  __device__ __forceinline__ static void add_values(const Weights& weights, Values values, Band (&bands)[kBands]) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int column = 0; column < kHeadSize; column += 16) {
        uint32_t b[4];
        MatrixCopy<FragmentA>::load_transposed(values, {key, column}, b);
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply(bands[band].sums + column / 2, weights[band][key / 16], b);
      }
    }
  }

 private:
  // Into 16 columns of sums.
  __device__ __forceinline__ static void multiply(float* sums, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) mma<kType>(*reinterpret_cast<float (*)[4]>(sums + 4 * i), a, b[2 * i], b[2 * i + 1]);
  }
};

}  // namespace tw::gpu
