// An engine holds one warp's sums. It has `multiply<variant>(params, operands, meanwhile)` for a stage, which calls
// `meanwhile()` once on its way, and `chunk(band, index)`.
#pragma once

#include <utility>

#include "cuda/copy/matrix_copy.cuh"
#include "cuda/mma/band_reader.cuh"
#include "cuda/tiled/dense_feed.cuh"

namespace tw::gpu {

template <Tile kTile, ValueType kType, typename Variant>
class PackedFragments {
 public:
  __device__ __forceinline__ PackedFragments(const TiledParams& p, const WarpOperands<kTile>& in)
      : PackedFragments(p, in, std::make_integer_sequence<int, kTile.bands>()) {}

  // For each step in turn.
  __device__ __forceinline__ void load(int band, int step, uint32_t (&a)[4]) { readers_[band].decode(step, a); }

 private:
  template <int... kBand>
  __device__ __forceinline__ PackedFragments(const TiledParams& p, const WarpOperands<kTile>& in,
                                             std::integer_sequence<int, kBand...> /*bands*/)
      : readers_{{p.decode, in.first_band + kBand}...} {
    (readers_[kBand].open(in.bands + kBand * BandTile::kBytes, in.slab), ...);
  }

  BandReader<kType, Variant::kMath, Variant::kSpan> readers_[kTile.bands];
};

template <Tile kTile, ValueType kType>
class DenseFragments {
 public:
  __device__ __forceinline__ DenseFragments(const TiledParams& /*p*/, const WarpOperands<kTile>& in)
      : bands_(in.bands) {}

  __device__ __forceinline__ void load(int band, int step, uint32_t (&a)[4]) const {
    MatrixCopy<FragmentA>::load(dense_band<kType>(bands_, band), {0, step * kStepColumns}, a);
  }

 private:
  const uint8_t* bands_;
};

// A warp's weights in one stage, as an MMA's A fragments.
template <Tile kTile, ValueType kType, typename Variant>
using WeightFragments =
    std::conditional_t<kTile.dense, DenseFragments<kTile, kType>, PackedFragments<kTile, kType, Variant>>;

}  // namespace tw::gpu
