// The tiled kernel, for any architecture: a ring of stages that all warps fill and empty together, an engine, and
// the epilogue. A block has all of its tile's K, which its warps may divide.
#pragma once

#include "cuda/epilogue/chunk_output.cuh"
#include "cuda/tiled/mma_engine.cuh"
#include "cuda/tiled/standard_engine.cuh"
#include "cuda/tiled/wmma_engine.cuh"

namespace tw::gpu {

template <Tile kTile, FloatType kType>
using Engine = std::conditional_t<
    kTile.family == TW_FAMILY_STANDARD, StandardEngine<kTile>,
    std::conditional_t<kTile.family == TW_FAMILY_WMMA, WmmaEngine<kTile, kType>, MmaEngine<kTile, kType>>>;

// Pass i multiplies while the copies for pass i + stages - 1 run, into the stage that pass i - 1 has left.
template <Tile kTile, FloatType kType, typename Variant>
__device__ __forceinline__ void multiply_passes(const TiledParams& p, Stages<kTile>& stages,
                                                Engine<kTile, kType>& engine) {
  const int passes = quotient(p.slabs - 1, kTile.k_warps) + 1;
  RingPosition filled;
  RingPosition used;
#pragma unroll 1
  for (int pass = 1 - kTile.stages; pass < passes; ++pass) {
    const int ahead = pass + kTile.stages - 1;
    if (pass >= 0) {
      stages.wait();
      __syncthreads();
    }
    if (ahead < passes) stages.start(ahead, filled.stage);
    stages.commit();
    if (pass >= 0) {
      if (stages.has_work(pass)) engine.template multiply<Variant>(p, stages.operands(used.stage));
      used.advance(kTile.stages);
    }
    if (ahead < passes) stages.land(ahead, filled.stage);
    filled.advance(kTile.stages);
  }
}

__device__ __forceinline__ ChunkSums scale_rows(const TiledParams& p, ChunkSums sums, int first_token) {
  if (p.row_factors == nullptr) return sums;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums.at[i] *= p.row_factors[min_of(first_token + lane_index() % 4 * 2 + i / 2, p.x_rows - 1)];
  }
  return sums;
}

// One band of each warp at a time goes through `memory`. The warps that divided its K then divide its tokens.
template <Tile kTile, FloatType kType>
__device__ __forceinline__ void write_sums(const TiledParams& p, WarpPlace<kTile> place,
                                           const Engine<kTile, kType>& engine, float* memory) {
  constexpr int kChunks = kTile.token_chunks();
  constexpr int kEach = ceil_div(kChunks, kTile.k_warps);
  constexpr int kChunkStride = kTile.k_warps * kChunkFloats;
  float* chunks = memory + place.row_warp * kChunks * kChunkStride;
  const int first = place.k_warp * kEach;
#pragma unroll 1
  for (int band = 0; band < kTile.bands; ++band) {
    __syncthreads();
#pragma unroll
    for (int which = 0; which < kTile.bands; ++which) {
      if (which != band) continue;  // Registers cannot be indexed.
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        ChunkSums sums = engine.chunk(which, i);
        if constexpr (kArchitecture < 80) sums = scale_rows(p, sums, place.token + i * kChunkTokens);
        ChunkCopy::store(ChunkTile{chunks + i * kChunkStride + place.k_warp * kChunkFloats}, lane_index(), {sums});
      }
    }
    __syncthreads();
    const StoredChunks own{chunks + first * kChunkStride, min_of(kEach, kChunks - first), kTile.k_warps,
                           p.first_token + place.token + first * kChunkTokens, (place.band + band) * kBandRows};
    if (own.count <= 0) continue;
    if constexpr (kType != FloatType::kF32) {
      if (p.plain) {
        store_chunks<kType>(p.epilogue, own, p.decode.inverse_range_factor);
        continue;
      }
    }
    finish_chunks(p.epilogue, own, p.decode.inverse_range_factor);
  }
}

template <typename Config, FloatType kType>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    tiled_kernel(const __grid_constant__ TiledParams p) {
  constexpr Tile kTile = Config::kTile;
  extern __shared__ __align__(128) uint8_t tiled_memory[];
  const WarpPlace<kTile> place(p);
  uint8_t* ring = tiled_memory + kTile.warps() * kTile.scratch_bytes();
  Stages<kTile> stages(p, place, ring);
  Engine<kTile, kType> engine(tiled_memory + place.warp * kTile.scratch_bytes());
  if constexpr (kTile.family == TW_FAMILY_STANDARD) {
    multiply_passes<kTile, kType, void>(p, stages, engine);  // It has one way of decoding for every weight.
  } else {
    visit_variant<kType>(p.decode, [&](auto variant) TW_INLINE_LAMBDA {
      multiply_passes<kTile, kType, decltype(variant)>(p, stages, engine);
    });
  }
  write_sums<kTile, kType>(p, place, engine, reinterpret_cast<float*>(ring));
}

// `Config` has `kTile`, and `kBf16` if its architecture multiplies that type.
template <typename Config>
TileEntry tiled_entry() {
  TileEntry entry{Config::kTile, {}};
  const auto add = [&]<FloatType kType>() {
    entry.kernels[static_cast<int>(kType)] = reinterpret_cast<const void*>(tiled_kernel<Config, kType>);
  };
  if constexpr (Config::kTile.family == TW_FAMILY_STANDARD) {
    add.template operator()<FloatType::kF32>();
  } else {
    add.template operator()<FloatType::kF16>();
    if constexpr (Config::kBf16) add.template operator()<FloatType::kBf16>();
  }
  return entry;
}

}  // namespace tw::gpu
