// A warp's part of a tile, and of each stage.
#pragma once

#include "cuda/copy/transfer.cuh"
#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/portable/tile.h"

namespace tw::gpu {

template <Tile kTile>
using XElement = std::conditional_t<kTile.in_f32(), float, uint16_t>;
template <Tile kTile>
using XTile = SharedTile<XElement<kTile>, kTile.tokens, kTile.x_pitch()>;

// What a warp multiplies in one stage.
template <Tile kTile>
struct WarpOperands {
  XTile<kTile> x;  // From its own first column on.
  uint8_t* bands;
  // For a packed weight.
  const uint8_t* slab = nullptr;  // Where the slab would start that its parameters belong to.
  int first_band = 0;             // Within that slab.
};

// The warps with the same `k_warp` are a slice. They take every `k_warps`th slab, and share its x.
template <Tile kTile>
struct WarpPlace {
  int warp = warp_index();
  int k_warp = quotient(warp, kTile.row_warps);
  int row_warp = warp - k_warp * kTile.row_warps;
  int token;  // The tile's first, in x.
  int band;   // The warp's first, in the weight.

  __device__ __forceinline__ explicit WarpPlace(const TiledParams& p) {
    const auto block = static_cast<int>(blockIdx.x);
    const int row_tile = p.token_tiles == 1 ? block : quotient(block, p.token_tiles);
    token = (block - row_tile * p.token_tiles) * kTile.tokens;
    band = (row_tile * kTile.row_warps + row_warp) * kTile.bands;
  }

  [[nodiscard]] __device__ __forceinline__ int thread_in_slice() const {
    return row_warp * kWarpThreads + lane_index();
  }
  [[nodiscard]] __device__ __forceinline__ int passes(const TiledParams& p) const {
    return quotient(p.slabs - k_warp + kTile.k_warps - 1, kTile.k_warps);
  }
};

}  // namespace tw::gpu
