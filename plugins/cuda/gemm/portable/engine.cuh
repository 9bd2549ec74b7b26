// What the portable GEMM asks of an engine, which holds one warp's accumulators and multiplies with one kind of
// instruction.
//
// `multiply(weights, operands, meanwhile)` takes one pipeline stage. It calls `meanwhile(0)` part-way, so that the next
// copies are issued behind its MMAs; if the tile `spreads_copies`, it calls `meanwhile(step)` in every step.
// `take(band, sums)` gives the results, laid out as an MMA's accumulators.
#pragma once

#include <utility>

#include "cuda/gemm/portable/dense_feed.cuh"
#include "cuda/gemm/shared/band_reader.cuh"

namespace tw::gpu {

template <Tile kTile>
using BandSums = Sum<kTile.compute>[kTile.tokens / 2];

// A warp's weights in each pass, as an MMA's A fragments.
template <Tile kTile, typename Decoder>
class PackedFragments {
  using Reader = BandReader<kTile.compute, Decoder>;
  using Units = Reader::Units;

 public:
  __device__ __forceinline__ PackedFragments(const PortableParams& p, WarpPlace<kTile> place,
                                             const Units (&units)[kTile.bands])
      : PackedFragments(p, place, units, std::make_integer_sequence<int, kTile.bands>()) {}

  // For each pass in turn. Ortho cells are not staged, but asked of the cache as many passes ahead as the codes are.
  __device__ __forceinline__ void open(const WarpOperands<kTile>& in) {
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band)
      readers_[band].open(in.bands + band * band_code_bytes(kTile.weight), in.slab, cell_);
    if constexpr (Decoder::kPatched) {
      const OrthoStream& stream = p_.correction.stream;
      const int step = kTile.k_warps * stream.cell_words;
      const uint32_t* ahead = cell_ + kTile.stages * step + lane_index() * 8;
      if (lane_index() * 8 < stream.cell_words && ahead < stream.overflow) prefetch_to_l2(ahead);
      cell_ += step;
    }
  }

  // For each step in turn.
  __device__ __forceinline__ void load(int band, int step, uint32_t (&a)[4]) { readers_[band].decode(step, a); }
  [[nodiscard]] __device__ __forceinline__ const Decoder& decoder(int band) const { return readers_[band].decoder(); }

 private:
  template <int... kBand>
  __device__ __forceinline__ PackedFragments(const PortableParams& p, WarpPlace<kTile> place,
                                             const Units (&units)[kTile.bands],
                                             std::integer_sequence<int, kBand...> /*bands*/)
      : p_(p),
        cell_(
            p.correction.stream.cell(min_of(quotient(place.band, kSlabBands), p.row_blocks - 1), place.first_slab(p))),
        readers_{{p.decode, p.correction, units[kBand], (place.band & (kSlabBands - 1)) + kBand}...} {}

  const PortableParams& p_;
  const uint32_t* cell_;
  Reader readers_[kTile.bands];
};

template <Tile kTile>
class DenseFragments {
 public:
  __device__ __forceinline__ void open(const WarpOperands<kTile>& in) { bands_ = in.bands; }

  __device__ __forceinline__ void load(int band, int step, uint32_t (&a)[4]) const {
    MatrixCopy<FragmentA>::load(dense_band<kTile>(bands_, band), {0, step * kStepColumns}, a);
  }

 private:
  const uint8_t* bands_ = nullptr;
};

}  // namespace tw::gpu
