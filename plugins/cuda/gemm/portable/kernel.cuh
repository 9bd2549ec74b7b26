// The portable GEMM kernel: y = epilogue(x . weight^T) on any architecture. It is the tuned family where there is no
// wgmma, and the wmma and standard families everywhere.
//
// A block takes one tile. Its warps fill a ring of pipeline stages themselves, with cp.async where there is one
// (stages.cuh), and multiply each stage with the family's engine (engine.cuh). For few tokens the block's warps divide
// K among them and add up at the end. For few tiles blocks divide it too, and a second kernel adds up
// (finish_parts.cu).
#pragma once

#include "cuda/gemm/portable/multiply.cuh"
#include "cuda/gemm/shared/chunk_output.cuh"

namespace tw::gpu {

// A plain epilogue, for a warp that has all of K.
template <Tile kTile>
__device__ __forceinline__ void store_directly(const PortableParams& p, WarpPlace<kTile> place,
                                               const WarpSums<kTile>& all) {
#pragma unroll
  for (int band = 0; band < kTile.bands; ++band) {
    const int row = (place.band + band) * kBandRows;
    const int column = (kTile.is_dense() ? p.dense.first : 0) + row;
    const PlainEpilogue<kTile.compute> epilogue(p.epilogue, column, p.decode.inverse_range_factor);
    const GlobalTile<uint16_t> window = output_window(p.epilogue, p.x.first + place.token, column);
#pragma unroll
    for (int i = 0; i < kTile.token_chunks(); ++i) {
      const int token = i * kChunkTokens;
      epilogue.store(restore_range<kTile>(p, all.chunk(band, i), {place.token + token, row}), window, {token, 0});
    }
  }
}

__device__ __forceinline__ void store_partials(const PartialSums& partials, const StoredChunks& own, int band,
                                               int first_chunk) {
  if (band >= partials.bands) return;
#pragma unroll 1
  for (int i = 0; i < min_of(own.count, partials.chunks - first_chunk); ++i) {
    ChunkCopy::store(partials.tile(band, first_chunk + i, static_cast<int>(blockIdx.y)), lane_index(),
                     own.load<ChunkCopy>(i, lane_index()));
  }
}

// One band of each warp at a time goes through `memory`. The warps that divided its K then divide its tokens.
template <Tile kTile>
__device__ __forceinline__ void write_sums(const PortableParams& p, WarpPlace<kTile> place, const WarpSums<kTile>& all,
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
                           p.x.first + place.token + first * kChunkTokens,
                           (kTile.is_dense() ? p.dense.first : 0) + row};
    if (own.count <= 0) continue;
    if (p.partials.data != nullptr) {
      store_partials(p.partials, own, place.band + band, quotient(place.token, kChunkTokens) + first);
      continue;
    }
    if constexpr (!kTile.in_f32() && kTile.k_warps > 1) {
      if (p.plain) {
        store_chunks<kTile.compute>(p.epilogue, own, p.decode.inverse_range_factor);
        continue;
      }
    }
    finish_chunks(p.epilogue, own, p.decode.inverse_range_factor);
  }
}

template <Tile kTile>
__device__ __forceinline__ void run_tile(const PortableParams& p, WarpPlace<kTile> place, uint8_t* memory) {
  uint8_t* ring = memory + kTile.warps() * kTile.scratch_bytes();
  WarpSums<kTile> sums;
  multiply_tile<kTile>(p, place, memory + place.warp * kTile.scratch_bytes(), ring, sums);
  if constexpr (!kTile.in_f32() && kTile.k_warps == 1) {
    if (p.plain) {
      store_directly<kTile>(p, place, sums);
      return;
    }
  }
  write_sums<kTile>(p, place, sums, reinterpret_cast<float*>(ring));
}

// Under programmatic dependent launch, a packed weight's first stages go to L2 while the preceding kernel ends.
template <Tile kTile>
__device__ __forceinline__ void prefetch_weights(const PortableParams& p, TileIndex tile) {
  constexpr int kLineBytes = 128;
  const int first_row = tile.rows * kTile.rows();
  const int end_block = min_of(quotient(first_row + kTile.rows() - 1, kSlabRows) + 1, p.row_blocks);
  const Range slabs = WarpPlace<kTile>::slabs(p);
  const int bytes = min_of(slabs.count, kTile.k_warps * kTile.stages) * p.slab_bytes;
  for (int block = quotient(first_row, kSlabRows); block < end_block; ++block) {
#pragma unroll 1
    for (int offset = thread_index() * kLineBytes; offset < bytes; offset += kTile.threads() * kLineBytes)
      prefetch_to_l2(p.packed + block * p.block_bytes + slabs.first * p.slab_bytes + offset);
  }
}

// The tile comes inside a type, since nvcc's host stubs cannot spell a struct as a template argument.
template <typename Config, WorkSource<PortableParams> Work>
__global__ void __launch_bounds__(Config::kTile.threads(), Config::kTile.resident)
    portable_kernel(const __grid_constant__ PortableParams p) {
  extern __shared__ __align__(128) uint8_t portable_memory[];
  Work work(p);
  if constexpr (kHas<Feature::kDependentLaunch> && !Config::kTile.is_dense()) {
    if (p.overlaps) prefetch_weights<Config::kTile>(p, work.tile());
  }
  wait_for_predecessor();
  admit_successor();
  while (true) {
    run_tile(p, WarpPlace<Config::kTile>(work.tile()), portable_memory);
    work.advance();
    if (!work.has_tile()) return;
    __syncthreads();  // The next tile's stages take the place of these sums.
  }
}

// For the manifest.
template <typename Config>
const void* portable_kernel_of() {
  constexpr Tile kTile = Config::kTile;
  check_tile<kTile>();
  static_assert(!kTile.grouped && (!kTile.is_dense() || kDensePieceRows % kTile.rows() == 0));
  return reinterpret_cast<const void*>(portable_kernel<Config, GridTile>);
}

}  // namespace tw::gpu
