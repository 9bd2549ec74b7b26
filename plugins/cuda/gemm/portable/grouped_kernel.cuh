// The portable grouped GEMM kernel: each expert's rows of x times that expert's weight, on any architecture.
//
// It has the linear layer's pipeline and engines (kernel.cuh). The grid has a block for each unit of work that a list
// of tiles could hold (gemm/shared/tile_list.h), and a block that finds none in its place ends at once.
#pragma once

#include "cuda/gemm/portable/grouped_params.h"
#include "cuda/gemm/portable/multiply.cuh"
#include "cuda/gemm/shared/expert_output.cuh"
#include "cuda/gemm/shared/listed_tiles.cuh"

namespace tw::gpu {

template <Tile kTile>
__device__ __forceinline__ void write_expert_sums(const GroupedPortableParams& grouped, TileIndex tile,
                                                  WarpPlace<kTile> place, const WarpSums<kTile>& all) {
  constexpr int kTokens = min_of(kTile.tokens, kRoundTokens / 2);
  constexpr int kBandRounds = kTile.tokens / kTokens;
  float flat[kTile.bands * kTile.tokens / 2];
#pragma unroll
  for (int i = 0; i < kTile.bands * kTile.tokens / 2; ++i)
    flat[i] = all.bands[i / (kTile.tokens / 2)][i % (kTile.tokens / 2)];
#pragma unroll 1
  for (int round = 0; round < kTile.bands * kBandRounds; ++round) {
    const int row = (place.band + quotient(round, kBandRounds)) * kBandRows;
    const int first = (round - quotient(round, kBandRounds) * kBandRounds) * kTokens;
    if (first >= tile.own.count) continue;
    float sums[kTokens / 2];
    take_round<0, kTile.bands * kBandRounds>(flat, round, sums);
    ChunkSums chunks[kTokens / kChunkTokens];
#pragma unroll
    for (int i = 0; i < kTokens / kChunkTokens; ++i) {
      chunks[i] = restore_range<kTile>(grouped.gemm, chunk_from_mma(sums + 4 * i),
                                       {place.token + first + i * kChunkTokens, row}, place.end_token - 1);
    }
    BandOutput(grouped.work.output, tile, row).write(chunks, first, grouped.gemm.decode.inverse_range_factor);
  }
}

template <typename Config>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    grouped_portable_kernel(const __grid_constant__ GroupedPortableParams grouped) {
  constexpr Tile kTile = Config::kTile;
  extern __shared__ __align__(128) uint8_t portable_memory[];
  const ListedTiles work(grouped.work);
  wait_for_predecessor();
  admit_successor();
  if (!work.has_tile()) return;
  const TileIndex tile = work.tile();
  const WarpPlace<kTile> place(work.x_tile());
  BandOutput(grouped.work.output, tile, place.band * kBandRows).prefetch_bias();
  WarpSums<kTile> sums;
  multiply_tile<kTile>(grouped.gemm, place, nullptr, portable_memory, sums);
  if constexpr (kTile.k_warps > 1) {
    static_assert(kTile.bands == 1);
    __syncthreads();  // The partial sums take the place of the stages.
    float* memory =
        reinterpret_cast<float*>(portable_memory) + place.row_warp * kTile.k_warps * kTile.tokens * kBandRows;
    add_parts<kTile.tokens / 2>(memory, place.k_warp, kTile.k_warps, sums.bands[0], [] { __syncthreads(); });
    if (place.k_warp != 0) return;
  }
  write_expert_sums(grouped, tile, place, sums);
}

// For the manifest.
template <typename Config>
const void* grouped_portable_kernel_of() {
  constexpr Tile kTile = Config::kTile;
  check_tile<kTile>();
  static_assert(kTile.grouped && kTile.scratch_bytes() == 0);
  return reinterpret_cast<const void*>(grouped_portable_kernel<Config>);
}

}  // namespace tw::gpu
