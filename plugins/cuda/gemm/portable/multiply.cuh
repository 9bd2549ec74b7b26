// A warp's main loop, and what turns its engine's sums into products.
#pragma once

#include "cuda/gemm/ortho/gather.cuh"
#include "cuda/gemm/portable/mma_engine.cuh"
#include "cuda/gemm/portable/stages.cuh"
#include "cuda/gemm/portable/standard_engine.cuh"
#include "cuda/gemm/portable/wmma_engine.cuh"
#include "cuda/gemm/shared/int8_sums.cuh"

namespace tw::gpu {

template <Tile kTile, ValueType kType>
using Engine = std::conditional_t<
    kTile.family == TW_FAMILY_STANDARD, StandardEngine<kTile, kType>,
    std::conditional_t<kTile.family == TW_FAMILY_WMMA, WmmaEngine<kTile, kType>, MmaEngine<kTile, kType>>>;

// In an MMA's order.
template <Tile kTile>
struct WarpSums {
  float bands[kTile.bands][kTile.tokens / 2];

  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int band, int index) const {
    return chunk_from_mma(bands[band] + 4 * index);
  }
};

template <Tile kTile, ValueType kType>
struct WarpUnits {
  BandUnits<kType> bands[kTile.bands];

  template <int... kBand>
  __device__ __forceinline__ WarpUnits(const TiledParams& p, int first, std::integer_sequence<int, kBand...> /*bands*/)
      : bands{{p.correction, p.decode.range_factor,
               kTile.int8 ? RowBounds(p.row_bounds, p.correction.stream, first + kBand, p.row_blocks)
                          : RowBounds()}...} {}
};

template <bool kManyParams, typename Ring, typename EngineType, typename Weights>
__device__ __forceinline__ void multiply_passes(Ring& stages, EngineType& engine, Weights& weights) {
  stages.template for_each_pass<kManyParams>([&](const auto& in, const auto& meanwhile)
                                                 TW_INLINE_LAMBDA { engine.multiply(weights, in, meanwhile); });
}

template <Tile kTile, ValueType kType>
__device__ __forceinline__ void run_engine(const TiledParams& p, WarpPlace<kTile> place,
                                           const WarpUnits<kTile, kType>& units, Stages<kTile, kType>& stages,
                                           Engine<kTile, kType>& engine) {
  if constexpr (kTile.in_f32()) {
    multiply_passes<true>(stages, engine, p);
  } else if constexpr (kTile.dense) {
    DenseFragments<kTile, kType> weights;
    multiply_passes<true>(stages, engine, weights);
  } else {
    visit_variant<kType, kTile.patches()>(p.decode, [&](auto variant) TW_INLINE_LAMBDA {
      using Variant = decltype(variant);
      PackedFragments<kTile, kType, Variant> weights(p, place, units.bands);
      multiply_passes<(Variant::kSpan < kSlabColumns || Variant::kMath == DecodeMath::kFloat)>(stages, engine, weights);
    });
  }
}

// In mode a16 the products are still times the range factors.
template <Tile kTile, ValueType kType>
__device__ __forceinline__ void multiply_tile(const TiledParams& p, WarpPlace<kTile> place, uint8_t* scratch,
                                              uint8_t* ring, WarpSums<kTile>& sums) {
  Stages<kTile, kType> stages(p, place, ring);
  stages.fill();
  const WarpUnits<kTile, kType> units(p, place.band, std::make_integer_sequence<int, kTile.bands>());
  const auto multiply = [&]() TW_INLINE_LAMBDA {
    Engine<kTile, kType> engine(scratch);
    run_engine<kTile, kType>(p, place, units, stages, engine);
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band) {
      if constexpr (kTile.int8) {
        BandSums<kTile, kType> whole;
        engine.take(band, whole);
        apply_grids(whole, units.bands[band].grids, sums.bands[band]);
      } else {
        engine.take(band, sums.bands[band]);
      }
    }
#pragma unroll
    for (int band = 0; band < (kTile.dense ? 0 : kTile.bands); ++band) {
      gather_entries(p.correction, units.bands[band],
                     {place.band + band, place.token, place.k_warp, kTile.k_warps, p.slabs}, p.row_blocks,
                     sums.bands[band]);
    }
  };
  if constexpr (kTile.int8) {
    // Few tokens are all latency, so their scales are loaded first. Many leave no registers for that.
    if (kTile.interleaves()) multiply();
    const TokenScales<kTile.tokens> scales(p.x_scales, place.token, p.x.rows);
    if (!kTile.interleaves()) multiply();
#pragma unroll
    for (auto& band : sums.bands) scales.apply(band);
  } else {
    multiply();
  }
}

}  // namespace tw::gpu
