// What is fixed when a portable kernel is compiled: one row of a plugin's manifest.
// One skeleton serves three families, which differ in their engine.
#pragma once

#include <tilewright/tilewright.h>

#include "common/weight_types/weight_layout.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/mma/band_layout.h"

namespace tw::gpu {

// Bytes after each row in shared memory, which spread a column over the banks. WMMA cannot read a swizzled tile.
inline constexpr int kRowPadding = 16;

inline constexpr int kMostParts = 8;  // Blocks that divide a tile's K.

// A warp multiplies `bands` bands of one slab by all the tile's tokens, in each stage.
struct Tile {
  WeightType weight;
  ComputeType compute;
  int family;
  int tokens;
  int bands;
  int row_warps;
  int k_warps = 1;
  int stages = 2;
  int resident = 1;      // Thread blocks whose registers fit on one SM.
  bool grouped = false;  // Multiplies experts.

  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_dense() const { return tw::is_dense(weight); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_a8() const { return is_quantized(compute); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_fp8() const { return compute == ComputeType::kFp8; }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool takes_ortho() const { return info_of(weight).takes_ortho && !grouped; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int warps() const { return row_warps * k_warps; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int threads() const { return warps() * 32; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int rows() const { return row_warps * bands * kBandRows; }
  // Of a slab's x, with bytes counted in pairs.
  [[nodiscard]] TW_HOST_DEVICE constexpr int columns() const { return slab_columns(weight) / (is_a8() ? 2 : 1); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool in_f32() const { return compute == ComputeType::kF32; }
  // The most that it touches.
  [[nodiscard]] TW_HOST_DEVICE constexpr int row_blocks() const {
    const bool aligned = rows() % kSlabRows == 0 || kSlabRows % rows() == 0;
    return ceil_div(rows() + (aligned ? 0 : kSlabRows - bands * kBandRows), kSlabRows);
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr int token_chunks() const { return tokens / kChunkTokens; }
  // Whether it has the registers for a loop that adds an Ortho stream. If not, it can only gather the entries.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool patches() const {
    return takes_ortho() && !in_f32() && bands <= 2 && (is_a8() || tokens < 128);
  }
  // Whether it has enough MMAs to issue its copies between them, not before.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool interleaves() const { return tokens >= 64; }
  // Whether they may take the whole pass, since another stage is on its way.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool spreads_copies() const {
    return family == TW_FAMILY_TUNED && interleaves() && stages > 2;
  }

  // Shared memory holds the warps' scratch, then stages of x, bands and parameters. The sums reuse the stages.
  [[nodiscard]] TW_HOST_DEVICE constexpr int scratch_bytes() const { return family == TW_FAMILY_WMMA ? 1280 : 0; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int x_element_bytes() const { return in_f32() ? 4 : 2; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int x_pitch() const {
    return k_warps * columns() + kRowPadding / x_element_bytes();
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr int x_bytes() const { return tokens * x_pitch() * x_element_bytes(); }
  [[nodiscard]] constexpr int stage_bytes(int slab_bytes) const {
    if (is_dense()) return x_bytes() + warps() * bands * kBandRows * (slab_bytes / kSlabRows + kRowPadding);
    return x_bytes() + warps() * bands * band_code_bytes(weight) +
           k_warps * row_blocks() * (slab_bytes - slab_code_bytes(weight));
  }
  [[nodiscard]] constexpr int shared_bytes(int slab_bytes) const {
    const int ring = stages * stage_bytes(slab_bytes);
    const int sums = warps() * token_chunks() * ChunkTile::kBytes;
    return warps() * scratch_bytes() + (ring > sums ? ring : sums);
  }
};

}  // namespace tw::gpu
