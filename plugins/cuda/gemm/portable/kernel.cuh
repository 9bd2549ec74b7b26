// The tiled kernel, for any architecture: a ring of stages that its warps fill and empty, an engine, and
// the epilogue. A block has all of its tile's K, which its warps may divide.
#pragma once

#include "cuda/gemm/portable/multiply.cuh"
#include "cuda/gemm/shared/chunk_output.cuh"

namespace tw::gpu {

// Undoes the scaling of the operands' rows. `origin` is the chunk's first token and weight row in them.
template <Tile kTile>
__device__ __forceinline__ ChunkSums restore_range(const TiledParams& p, ChunkSums sums, Coord origin) {
  const Coord own = origin + RoundedCopy::coord(lane_index(), 0);
  const bool of_x = kArchitecture < 80 && p.x.factors.data != nullptr;
  const bool of_weight = kTile.dense && p.dense.factors.data != nullptr;
  if (of_x || of_weight) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = of_x ? p.x.factors.at(batch_index(), own.row + i / 2) : 1;
      const float weight = of_weight ? p.dense.factors.at(batch_index(), own.column + i % 2) : p.weight_factor;
      sums.at[i] = sums.at[i] * fminf(x, weight) * fmaxf(x, weight);  // In this order nothing overflows on the way.
    }
  }
  return sums;
}

// A plain epilogue, for a warp that has all of K.
template <Tile kTile, ValueType kType>
__device__ __forceinline__ void store_directly(const TiledParams& p, WarpPlace<kTile> place,
                                               const WarpSums<kTile>& all) {
#pragma unroll
  for (int band = 0; band < kTile.bands; ++band) {
    const int row = (place.band + band) * kBandRows;
    const int column = (kTile.dense ? p.dense.first : 0) + row;
    const PlainEpilogue<kType> epilogue(p.epilogue, column, p.decode.inverse_range_factor);
    const GlobalTile<uint16_t> window = output_window(p.epilogue, p.x.first + place.token, column);
#pragma unroll
    for (int i = 0; i < kTile.token_chunks(); ++i) {
      const int token = i * kChunkTokens;
      epilogue.store(restore_range<kTile>(p, all.chunk(band, i), {place.token + token, row}), window, {token, 0});
    }
  }
}

// One band of each warp at a time goes through `memory`. The warps that divided its K then divide its tokens.
template <Tile kTile, ValueType kType>
__device__ __forceinline__ void write_sums(const TiledParams& p, WarpPlace<kTile> place, const WarpSums<kTile>& all,
                                           float* memory) {
  constexpr int kChunks = kTile.token_chunks();
  constexpr int kEach = ceil_div(kChunks, kTile.k_warps);
  constexpr int kChunkStride = kTile.k_warps * kChunkFloats;
  float* chunks = memory + place.row_warp * kChunks * kChunkStride;
  const int first = place.k_warp * kEach;
#pragma unroll 1
  for (int band = 0; band < kTile.bands; ++band) {
    const int row = (place.band + band) * kBandRows;
    __syncthreads();
#pragma unroll
    for (int which = 0; which < kTile.bands; ++which) {
      if (which != band) continue;  // Registers cannot be indexed.
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        const ChunkSums sums = restore_range<kTile>(p, all.chunk(which, i), {place.token + i * kChunkTokens, row});
        ChunkCopy::store(ChunkTile{chunks + i * kChunkStride + place.k_warp * kChunkFloats}, lane_index(), {sums});
      }
    }
    __syncthreads();
    const StoredChunks own{chunks + first * kChunkStride, min_of(kEach, kChunks - first), kTile.k_warps,
                           p.x.first + place.token + first * kChunkTokens, (kTile.dense ? p.dense.first : 0) + row};
    if (own.count <= 0) continue;
    if constexpr (!kTile.in_f32() && kTile.k_warps > 1) {
      if (p.plain) {
        store_chunks<kType>(p.epilogue, own, p.decode.inverse_range_factor);
        continue;
      }
    }
    finish_chunks(p.epilogue, own, p.decode.inverse_range_factor);
  }
}

template <typename Config, ValueType kType>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    tiled_kernel(const __grid_constant__ TiledParams p) {
  constexpr Tile kTile = Config::kTile;
  extern __shared__ __align__(128) uint8_t tiled_memory[];
  const WarpPlace<kTile> place(p);
  uint8_t* ring = tiled_memory + kTile.warps() * kTile.scratch_bytes();
  WarpSums<kTile> sums;
  multiply_tile<kTile, kType>(p, place, tiled_memory + place.warp * kTile.scratch_bytes(), ring, sums);
  if constexpr (!kTile.in_f32() && kTile.k_warps == 1) {
    if (p.plain) {
      store_directly<kTile, kType>(p, place, sums);
      return;
    }
  }
  write_sums<kTile, kType>(p, place, sums, reinterpret_cast<float*>(ring));
}

// `Config` has `kTile`, and `kBf16` if its architecture multiplies that type.
template <typename Config>
TileEntry tiled_entry() {
  TileEntry entry{Config::kTile, {}};
  const auto add = [&]<ValueType kType>() {
    entry.kernels[static_cast<int>(kType)] = reinterpret_cast<const void*>(tiled_kernel<Config, kType>);
  };
  constexpr bool kStandard = Config::kTile.in_f32();
  if constexpr (kStandard) add.template operator()<ValueType::kF32>();
  if constexpr (Config::kTile.int8) {
    add.template operator()<ValueType::kInt8>();
  } else if constexpr (!kStandard || Config::kTile.dense) {
    add.template operator()<ValueType::kF16>();
    if constexpr (kStandard || Config::kBf16) add.template operator()<ValueType::kBf16>();
  }
  return entry;
}

}  // namespace tw::gpu
