// Which tile a block of the portable GEMM takes, and which rows and part of K each of its warps takes.
#pragma once

#include "cuda/copy/transfer.cuh"
#include "cuda/gemm/ortho/band_units.cuh"
#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/portable/tile.h"
#include "cuda/gemm/shared/work_source.h"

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

// The work source of a linear layer: one tile for each block. Neighbouring blocks share their weights.
class GridTile {
 public:
  __device__ __forceinline__ explicit GridTile(const PortableParams& p) : token_tiles_(p.token_tiles) {}

  [[nodiscard]] __device__ __forceinline__ bool has_tile() const { return !done_; }
  [[nodiscard]] __device__ __forceinline__ TileIndex tile() const {
    const auto block = static_cast<int>(blockIdx.x);
    const int rows = token_tiles_ == 1 ? block : quotient(block, token_tiles_);
    return {rows, block - rows * token_tiles_};
  }
  __device__ __forceinline__ void advance() { done_ = true; }

 private:
  int token_tiles_;
  bool done_ = false;
};

// The warps with the same `k_warp` are a slice. They take every `k_warps`th slab, and share its x.
template <Tile kTile>
struct WarpPlace {
  int warp = warp_index();
  int k_warp = quotient(warp, kTile.row_warps);
  int row_warp = warp - k_warp * kTile.row_warps;
  int token;   // The tile's first, in x.
  int band;    // The warp's first, in the weight.
  int expert;  // These two are of a grouped product.
  int end_token;

  __device__ __forceinline__ explicit WarpPlace(TileIndex tile)
      : token(tile.first_token(kTile.tokens)),
        band((tile.rows * kTile.row_warps + row_warp) * kTile.bands),
        expert(tile.expert),
        end_token(tile.own.first + tile.own.count) {}

  [[nodiscard]] __device__ __forceinline__ BoundsPlace bounds_place(const PortableParams& p, int own_band) const {
    return {p.row_bounds + expert * (p.expert_bytes >> 2), band + own_band, p.row_blocks};
  }
  // Of the rows of x that this tile may read.
  [[nodiscard]] __device__ __forceinline__ int x_end(const PortableParams& p) const {
    return kTile.grouped ? end_token : p.x.rows;
  }
  [[nodiscard]] __device__ __forceinline__ int thread_in_slice() const {
    return row_warp * kWarpThreads + lane_index();
  }
  // The block's part of K.
  [[nodiscard]] __device__ __forceinline__ static Range slabs(const PortableParams& p) {
    if constexpr (kTile.grouped) return {0, p.slabs};
    const int first = static_cast<int>(blockIdx.y) * p.part_slabs;
    return {first, min_of(p.part_slabs, p.slabs - first)};
  }
  [[nodiscard]] __device__ __forceinline__ int first_slab(const PortableParams& p) const {
    return slabs(p).first + k_warp;
  }
  [[nodiscard]] __device__ __forceinline__ int passes(const PortableParams& p) const {
    return quotient(slabs(p).count - k_warp + kTile.k_warps - 1, kTile.k_warps);
  }
};

}  // namespace tw::gpu
