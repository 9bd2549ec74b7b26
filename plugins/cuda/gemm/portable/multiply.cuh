// The main loop of the portable GEMM. It runs an engine over the pipeline stages with the weight's decoder, and then
// turns the accumulators into FP32 products.
#pragma once

#include "cuda/gemm/ortho/gather.cuh"
#include "cuda/gemm/portable/fp8_engine.cuh"
#include "cuda/gemm/portable/stages.cuh"
#include "cuda/gemm/portable/standard_engine.cuh"
#include "cuda/gemm/portable/wmma_engine.cuh"
#include "cuda/gemm/shared/quantized_sums.cuh"

namespace tw::gpu {

template <Tile kTile>
__device__ __forceinline__ auto make_engine(const PortableParams& p, WarpPlace<kTile> place, uint8_t* scratch) {
  if constexpr (kTile.is_fp8()) {
    return Fp8Engine<kTile>(p, place);
  } else if constexpr (kTile.family == TW_FAMILY_STANDARD) {
    return std::conditional_t<kTile.is_a8(), Int8Engine<kTile>, FloatEngine<kTile>>(scratch);
  } else {
    return std::conditional_t<kTile.family == TW_FAMILY_WMMA, WmmaEngine<kTile>, MmaEngine<kTile>>(scratch);
  }
}

// In an MMA's order.
template <Tile kTile>
struct WarpSums {
  float bands[kTile.bands][kTile.tokens / 2];

  [[nodiscard]] __device__ __forceinline__ ChunkSums chunk(int band, int index) const {
    return chunk_from_mma(bands[band] + 4 * index);
  }
};

template <Tile kTile, typename Units>
struct WarpUnits {
  Units bands[kTile.bands];

  // From `make(band)`.
  template <typename Make>
  __device__ __forceinline__ explicit WarpUnits(const Make& make)
      : WarpUnits(make, std::make_integer_sequence<int, kTile.bands>()) {}

 private:
  template <typename Make, int... kBand>
  __device__ __forceinline__ WarpUnits(const Make& make, std::integer_sequence<int, kBand...> /*bands*/)
      : bands{make(kBand)...} {}
};

template <Tile kTile>
__device__ __forceinline__ auto row_units(const PortableParams& p, WarpPlace<kTile> place) {
  return WarpUnits<kTile, RowUnits>(
      [&](int band) TW_INLINE_LAMBDA { return RowUnits(p.correction, p.decode, place.bounds_place(p, band)); });
}

template <bool kManyParams, typename Ring, typename EngineType, typename Weights>
__device__ __forceinline__ void multiply_passes(Ring& stages, EngineType& engine, Weights& weights) {
  stages.template for_each_pass<kManyParams>([&](const auto& in, const auto& meanwhile)
                                                 TW_INLINE_LAMBDA { engine.multiply(weights, in, meanwhile); });
}

template <Tile kTile, typename Engine>
__device__ __forceinline__ void run_engine(const PortableParams& p, WarpPlace<kTile> place,
                                           const WarpUnits<kTile, BandUnits<kTile.compute>>& units,
                                           Stages<kTile>& stages, Engine& engine) {
  if constexpr (kTile.is_dense()) {
    std::conditional_t<kTile.in_f32(), DenseFloats<kTile>, DenseFragments<kTile>> weights;
    multiply_passes<true>(stages, engine, weights);
  } else if constexpr (kTile.in_f32()) {
    const auto by_row = row_units(p, place);
    const PackedFloats<kTile> weights{p, by_row.bands};
    multiply_passes<true>(stages, engine, weights);
  } else {
    Decoders<kTile.weight>::template visit<kTile.compute, kTile.patches()>(p.decode, [&](auto tag) TW_INLINE_LAMBDA {
      using Decoder = decltype(tag)::Type;
      const auto multiply = [&](const auto& own_units) TW_INLINE_LAMBDA {
        PackedFragments<kTile, Decoder> weights(p, place, own_units.bands);
        multiply_passes<Decoder::kManyParams>(stages, engine, weights);
      };
      if constexpr (Decoder::kScalesRows) {
        multiply(row_units(p, place));
      } else {
        multiply(units);
      }
    });
  }
}

template <Tile kTile>
__device__ __forceinline__ void prefetch_row_scales(const PortableParams& p, WarpPlace<kTile> place) {
  if (!p.decode.is_by_rows<kTile.weight>()) return;
#pragma unroll
  for (int band = 0; band < kTile.bands; ++band) RowBounds::prefetch(place.bounds_place(p, band), {});
}

template <Tile kTile>
__device__ __forceinline__ void restore_rows(const PortableParams& p, WarpPlace<kTile> place, WarpSums<kTile>& sums) {
  if (p.decode.is_by_rows<kTile.weight>()) {
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band)
      scale_by_rows(sums.bands[band], RowBounds(place.bounds_place(p, band), {}).base, sums.bands[band]);
  }
  constexpr bool kMayScaleRows = !kTile.is_dense() && (kTile.compute == ComputeType::kF16 || kTile.in_f32());
  if (!kMayScaleRows || !p.decode.scales_rows) return;
  const auto by_row = row_units(p, place);
#pragma unroll
  for (int band = 0; band < kTile.bands; ++band) by_row.bands[band].restore(sums.bands[band]);
}

// In mode a16 the products are still times the range factors.
template <Tile kTile>
__device__ __forceinline__ void multiply_tile(const PortableParams& p, WarpPlace<kTile> place, uint8_t* scratch,
                                              uint8_t* ring, WarpSums<kTile>& sums) {
  using Units = BandUnits<kTile.compute>;
  Stages<kTile> stages(p, place, ring);
  stages.fill();
  prefetch_row_scales(p, place);
  const bool by_rows = p.decode.is_by_rows<kTile.weight>();
  const WarpUnits<kTile, Units> units([&](int band) TW_INLINE_LAMBDA {
    return Units(p.correction, p.decode,
                 kTile.is_a8() ? RowBounds(place.bounds_place(p, band), p.correction.stream) : RowBounds());
  });
  const auto multiply = [&]() TW_INLINE_LAMBDA {
    auto engine = make_engine(p, place, scratch);
    run_engine<kTile>(p, place, units, stages, engine);
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band) {
      if constexpr (kTile.compute == ComputeType::kInt8) {
        BandSums<kTile> whole;
        engine.take(band, whole);
        scale_by_rows(whole, by_rows ? float2{1, 1} : units.bands[band].steps(), sums.bands[band]);
      } else {
        engine.take(band, sums.bands[band]);
      }
    }
    restore_rows(p, place, sums);
#pragma unroll
    for (int band = 0; band < (kTile.takes_ortho() ? kTile.bands : 0); ++band) {
      gather_entries<kTile.compute>(p.correction, p.decode, units.bands[band],
                                    {place.bounds_place(p, band), place.token, place.first_slab(p), kTile.k_warps,
                                     place.slabs(p).first + place.slabs(p).count},
                                    sums.bands[band]);
    }
  };
  if constexpr (kTile.compute == ComputeType::kInt8) {
    // Few tokens are all latency, so their scales are loaded first. Many leave no registers for that.
    if (kTile.interleaves()) multiply();
    const TokenScales<kTile.tokens> scales(p.x_scales, place.token, place.x_end(p));
    if (!kTile.interleaves()) multiply();
#pragma unroll
    for (auto& band : sums.bands) scales.apply(band);
  } else {
    multiply();
  }
}

// Undoes the scaling of the operands' rows. `origin` is the chunk's first token and weight row in them. A grouped
// product has factors only up to its `last_token`.
template <Tile kTile>
__device__ __forceinline__ ChunkSums restore_range(const PortableParams& p, ChunkSums sums, Coord origin,
                                                   int last_token = 0) {
  const Coord own = origin + RoundedCopy::coord(lane_index(), 0);
  const bool of_x = !kHas<Feature::kBf16Mma> && p.x.factors.data != nullptr;
  const bool of_weight = kTile.is_dense() && p.dense.factors.data != nullptr;
  if (of_x || of_weight) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = kTile.grouped ? min_of(own.row + i / 2, last_token) : own.row + i / 2;
      const float x = of_x ? p.x.factors.at(batch_index(), token) : 1;
      const float weight = of_weight ? p.dense.factors.at(batch_index(), own.column + i % 2) : p.weight_factor;
      sums.at[i] = sums.at[i] * fminf(x, weight) * fmaxf(x, weight);  // In this order nothing overflows on the way.
    }
  }
  return sums;
}

// A plan leaves out the tiles that a weight's wider parameters, or the device, make too large.
template <Tile kTile>
consteval void check_tile() {
  constexpr int kUsualParamBytes = 640;  // Groups of 32, with 16-bit scales and integer zeros.
  static_assert(kTile.shared_bytes(slab_code_bytes(kTile.weight) + (kTile.is_dense() ? 0 : kUsualParamBytes)) <=
                kTarget.shared_per_block);
  static_assert(!kTile.is_a8() || !kTile.takes_ortho() || kTile.patches());
  static_assert(kTile.compute != ComputeType::kBf16 || kHas<Feature::kBf16Mma>);
  static_assert(!kTile.is_fp8() || kHas<Feature::kFloat8Mma>);
}

}  // namespace tw::gpu
