// The engine of the wmma family, on CUDA's WMMA API. The layout of its fragments is not public, so decoded weights and
// the results pass through a warp's scratch in shared memory.
#pragma once

#include <mma.h>

#include "cuda/gemm/portable/engine.cuh"

namespace tw::gpu {

template <Tile kTile>
class WmmaEngine {
 public:
  __device__ __forceinline__ explicit WmmaEngine(uint8_t* scratch) : scratch_(scratch) {
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band) {
#pragma unroll
      for (Sums& sums : sums_[band]) nvcuda::wmma::fill_fragment(sums, Sum<kTile.compute>{});
    }
  }

  template <typename Fragments, typename Meanwhile>
  __device__ __forceinline__ void multiply(Fragments& fragments, const WarpOperands<kTile>& in,
                                           const Meanwhile& meanwhile) {
    fragments.open(in);
#pragma unroll
    for (int column = 0; column < kTile.columns(); column += 2 * kSize) {
      Weights weights[kTile.bands][kSteps];
#pragma unroll
      for (int band = 0; band < kTile.bands; ++band) {
        if constexpr (kTile.is_dense()) {
          load_weights(dense_band<kTile>(in.bands, band), column, weights[band]);
        } else {
          load_weights(decode(fragments, band, column / kSize), 0, weights[band]);
        }
      }
#pragma unroll
      for (int i = 0; i < kSteps * kFragments; ++i) {
        const int step = i / kFragments;
        const int fragment = i % kFragments;
        Tokens tokens;
        nvcuda::wmma::load_matrix_sync(tokens, as_elements(in.x.address({fragment * kSize, column + step * kStep})),
                                       kTile.x_pitch() * kPacking);
#pragma unroll
        for (int band = 0; band < kTile.bands; ++band) {
          nvcuda::wmma::mma_sync(sums_[band][fragment], weights[band][step], tokens, sums_[band][fragment]);
        }
      }
      if (column == 0) meanwhile(0);
    }
  }

  __device__ __forceinline__ void take(int band, BandSums<kTile>& sums) const {
    const SumTile tile{reinterpret_cast<Sum<kTile.compute>*>(scratch_)};
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      __syncwarp();
      nvcuda::wmma::store_matrix_sync(tile.data, sums_[band][fragment], SumTile::kColumns, nvcuda::wmma::mem_row_major);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[8 * fragment + i] = tile.address(FragmentA::coord(lane_index(), i / 2))[i % 2];
    }
  }

 private:
  static constexpr int kSize = 16;
  static constexpr int kFragments = kTile.tokens / kSize;
  // Columns count INT8 in pairs, so the 32 that are decoded at once take twice the steps.
  static constexpr int kPacking = kTile.compute == ComputeType::kInt8 ? 2 : 1;
  static constexpr int kStep = kSize / kPacking;
  static constexpr int kSteps = 2 * kPacking;
  using Element = std::conditional_t<kTile.compute == ComputeType::kInt8, signed char,
                                     std::conditional_t<kTile.compute == ComputeType::kF16, __half, __nv_bfloat16>>;
  using Weights = nvcuda::wmma::fragment<nvcuda::wmma::matrix_a, kSize, kSize, kSize, Element, nvcuda::wmma::row_major>;
  using Tokens = nvcuda::wmma::fragment<nvcuda::wmma::matrix_b, kSize, kSize, kSize, Element, nvcuda::wmma::col_major>;
  using Sums = nvcuda::wmma::fragment<nvcuda::wmma::accumulator, kSize, kSize, kSize, Sum<kTile.compute>>;
  using WeightTile = SharedTile<uint16_t, kSize, 2 * kSize + 8>;
  using SumTile = SharedTile<Sum<kTile.compute>, kSize, kSize + 4>;
  static_assert(kTile.tokens % kSize == 0 && WeightTile::kBytes == kTile.scratch_bytes() &&
                SumTile::kBytes == WeightTile::kBytes);

  __device__ __forceinline__ static const Element* as_elements(const uint16_t* bits) {
    return reinterpret_cast<const Element*>(bits);
  }

  // Two steps, into the scratch memory.
  template <typename Fragments>
  __device__ __forceinline__ WeightTile decode(Fragments& fragments, int band, int first_step) const {
    const WeightTile tile{reinterpret_cast<uint16_t*>(scratch_)};
    uint32_t a[2][4];
#pragma unroll
    for (int step = 0; step < 2; ++step) fragments.load(band, first_step + step, a[step]);
    __syncwarp();
#pragma unroll
    for (int step = 0; step < 2; ++step) MatrixCopy<FragmentA>::store(tile, {0, step * kSize}, a[step]);
    __syncwarp();
    return tile;
  }

  template <typename Band>
  __device__ __forceinline__ static void load_weights(Band band, int column, Weights (&weights)[kSteps]) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      nvcuda::wmma::load_matrix_sync(weights[step], as_elements(band.address({0, column + step * kStep})),
                                     Band::kColumns * kPacking);
    }
  }

  uint8_t* scratch_;
  Sums sums_[kTile.bands][kFragments];
};

}  // namespace tw::gpu
