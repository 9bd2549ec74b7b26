// Attention's two products on mma.sync, for a warp with `kBands` bands of rows and `kKeys` keys in shared memory.
#pragma once

#include "cuda/ops/attention/band_softmax.cuh"
#include "cuda/ops/attention/tiles.cuh"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

template <int kKeyColumns, int kValueColumns, int kKeys, int kBands, ComputeType kType>
struct BandProducts {
  using Band = BandSoftmax<kValueColumns, kKeys, kMmaType<kType>>;
  using Scores = Band::Scores[kBands];
  using Weights = uint32_t[kBands][kKeys / 16][4];  // As A fragments.

  // `scores` comes with zeros. A `unit` is what 1 stands for in narrowed operands.
  template <typename Queries, typename Keys>
  __device__ __forceinline__ static void multiply_keys(Queries queries, Keys keys, float unit, Scores& scores) {
    // The addresses of a rare kind of tile would take registers from the usual one.
    const int lane = std::is_same_v<Keys, ChunkedTile> ? fresh_lane() : lane_index();
#pragma unroll
    for (int column = 0; column < kKeyColumns; column += 16) {
      uint32_t a[kBands][4];
#pragma unroll
      for (int band = 0; band < kBands; ++band) MatrixCopy<FragmentA>::load(queries, {16 * band, column}, a[band]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        MatrixCopy<FragmentWideB>::load(keys, {key, column}, b, lane);
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply(scores[band] + key / 2, a[band], b);
      }
    }
    if constexpr (kNarrows<kType>) {
      static_assert(kKeys == kWarpKeys && kBands == 1);
#pragma unroll
      for (float& score : scores[0]) score *= unit;
    }
  }

  // Finds the keys' weights, and leaves the bands ready for their values.
  __device__ __forceinline__ static void weigh(Scores& scores, int first_key, const KeyBounds& bounds,
                                               Band (&bands)[kBands], Weights& weights) {
    const bool needs_mask = in_any_lane(bounds.needs_mask(first_key, kKeys));
#pragma unroll
    for (int band = 0; band < kBands; ++band) bands[band].cap_and_mask(first_key, needs_mask, scores[band]);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      bands[band].weigh(scores[band]);
      bands[band].decay();
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) Band::round(scores[band], step, weights[band][step]);
    }
  }

  template <typename Values>
  __device__ __forceinline__ static void add_values(const Weights& weights, Values values, float unit,
                                                    Band (&bands)[kBands]) {
    constexpr bool kSideways = std::is_same_v<Values, SidewaysTile>;
    [[maybe_unused]] const int lane = kSideways ? fresh_lane() : 0;
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int column = 0; column < kValueColumns; column += 16) {
        uint32_t b[4];
        if constexpr (kSideways) {
          MatrixCopy<FragmentA>::load(values, {key, column}, b, lane);
        } else {
          MatrixCopy<FragmentA>::load_transposed(values, {key, column}, b);
        }
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          float* sums = bands[band].sums + column / 2;
          float narrow[8] = {};
          multiply(kNarrows<kType> ? narrow : sums, weights[band][key / 16], b);
#pragma unroll
          for (int i = 0; i < (kNarrows<kType> ? 8 : 0); ++i) sums[i] = fmaf(narrow[i], unit, sums[i]);
        }
      }
    }
  }

  // Into 16 columns of sums.
  __device__ __forceinline__ static void multiply(float* sums, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      mma<kMmaType<kType>>(*reinterpret_cast<float (*)[4]>(sums + 4 * i), a, b[2 * i], b[2 * i + 1]);
  }
};

// The same two products for 16 keys of FP8, which are widened in registers. `ldmatrix` takes two bytes for one element,
// so a thread gets four neighbouring columns where the MMA expects two pairs. The order of a sum's terms is free, so
// the queries are read in that order too. The values' sums come out with each 16 columns as 8 even ones, then 8 odd.
template <int kHeadSize, ComputeType kType, Float8 kKind>
struct Float8Products {
  using Wide = BandProducts<kHeadSize, kHeadSize, kWarpKeys, 1, kType>;

  template <typename Queries, typename Keys>
  __device__ __forceinline__ static void multiply_keys(Queries queries, Keys keys, Wide::Scores& scores) {
    const Coord own{lane_index() / 4, lane_index() % 4 * 4};
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 32) {
      uint32_t bytes[4];
      MatrixCopy<FragmentWideB>::load(keys, {0, column / 2}, bytes);
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        const uint2 upper = *reinterpret_cast<const uint2*>(queries.address(own, {0, column + 16 * step}));
        const uint2 lower = *reinterpret_cast<const uint2*>(queries.address(own, {8, column + 16 * step}));
        Wide::multiply(
            scores[0], {upper.x, lower.x, upper.y, lower.y},
            {widen(bytes[step], 0), widen(bytes[step], 1), widen(bytes[2 + step], 0), widen(bytes[2 + step], 1)});
      }
    }
  }

  template <typename Values>
  __device__ __forceinline__ static void add_values(const Wide::Weights& weights, Values values, Wide::Band& band) {
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 32) {
      uint32_t bytes[4];
      MatrixCopy<FragmentA>::load_transposed(values, {0, column / 2}, bytes);
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        // Two keys' even column, then their odd one.
        const uint32_t early = permute_bytes(bytes[2 * step], 0, 0x3120);
        const uint32_t late = permute_bytes(bytes[2 * step + 1], 0, 0x3120);
        Wide::multiply(band.sums + column / 2 + 8 * step, weights[0][0],
                       {widen(early, 0), widen(late, 0), widen(early, 1), widen(late, 1)});
      }
    }
  }

 private:
  __device__ __forceinline__ static uint32_t widen(uint32_t word, int half) {
    return widen_pair<kType>(word, kKind, half);
  }
};

}  // namespace tw::gpu
