// What is fixed when a tiled kernel is compiled. One skeleton serves three families, which differ in their engine.
#pragma once

#include <tilewright/tilewright.h>

#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/mma/band_layout.h"

namespace tw::gpu {

// Bytes after each row in shared memory, which spread a column over the banks. WMMA cannot read a swizzled tile.
inline constexpr int kRowPadding = 16;

// A warp multiplies `bands` bands of one slab by all the tile's tokens, in each stage.
struct Tile {
  int family;
  int tokens;
  int bands;
  int row_warps;
  int k_warps = 1;
  int stages = 2;
  int resident = 1;  // Thread blocks whose registers fit on one SM.
  bool dense = false;
  bool int8 = false;  // For mode a8.

  [[nodiscard]] TW_HOST_DEVICE constexpr int warps() const { return row_warps * k_warps; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int threads() const { return warps() * 32; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int rows() const { return row_warps * bands * kBandRows; }
  // Of a slab's x, with INT8 counted in pairs.
  [[nodiscard]] TW_HOST_DEVICE constexpr int columns() const { return slab_columns(dense || int8); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool in_f32() const { return family == TW_FAMILY_STANDARD && !int8; }
  [[nodiscard]] constexpr bool serves(const WeightLayout& weight, ValueType compute) const {
    return dense == weight.dense && int8 == (compute == ValueType::kInt8);
  }
  // The most that it touches.
  [[nodiscard]] TW_HOST_DEVICE constexpr int row_blocks() const {
    const bool aligned = rows() % kSlabRows == 0 || kSlabRows % rows() == 0;
    return ceil_div(rows() + (aligned ? 0 : kSlabRows - bands * kBandRows), kSlabRows);
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr int token_chunks() const { return tokens / kChunkTokens; }
  // Whether it has the registers for a loop that adds an Ortho stream. If not, it can only gather the entries.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool patches() const {
    return !dense && !in_f32() && bands <= 2 && (int8 || tokens < 128);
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
    if (dense) return x_bytes() + warps() * bands * kBandRows * (slab_bytes / kSlabRows + kRowPadding);
    return x_bytes() + warps() * bands * BandTile::kBytes + k_warps * row_blocks() * (slab_bytes - kSlabCodeBytes);
  }
  [[nodiscard]] constexpr int shared_bytes(int slab_bytes) const {
    const int ring = stages * stage_bytes(slab_bytes);
    const int sums = warps() * token_chunks() * ChunkTile::kBytes;
    return warps() * scratch_bytes() + (ring > sums ? ring : sums);
  }
};

// A tile's kernels, by the ValueType in which they read a dense weight, or else x; null where there is none.
struct TileEntry {
  Tile tile;
  const void* kernels[4];
};

// What a plugin's code may assume of its GPUs.
struct Architecture {
  const char* name;
  int capability;
  int max_capability;
  int shared_per_block;
  int least_shared_per_block = shared_per_block;  // Of any GPU that it serves.

  [[nodiscard]] constexpr bool has_bf16() const { return capability >= 80; }
  [[nodiscard]] constexpr bool can_overlap() const { return capability >= 90; }
};

inline constexpr int kUsualSlabBytes = 4736;    // Groups of 32, with 16-bit scales and integer zeros.
inline constexpr int kLargestSlabBytes = 8448;  // Groups of 16, with everything in FP32.

constexpr int dense_slab_bytes(const Tile& tile) { return kSlabRows * kPanelColumns * tile.x_element_bytes(); }

// Every tile fits for the usual weights. For any weight and mode, each family has one that fits and keeps K whole.
template <size_t kCount>
constexpr bool fits(const Tile (&tiles)[kCount], const Architecture& architecture) {
  unsigned served = 0;
  unsigned wanted = 0;
  for (const Tile& tile : tiles) {
    const int usual = tile.shared_bytes(tile.dense ? dense_slab_bytes(tile) : kUsualSlabBytes);
    const int largest = tile.dense ? usual : tile.shared_bytes(kLargestSlabBytes);
    if (usual > architecture.shared_per_block || (tile.dense && kPieceRows % tile.rows() != 0)) return false;
    if (tile.int8 && !tile.patches()) return false;
    wanted |= 7U << 3 * tile.family;
    if (tile.k_warps == 1 && largest <= architecture.least_shared_per_block)
      served |= 1U << (3 * tile.family + (tile.dense ? 1 : 0) + (tile.int8 ? 2 : 0));
  }
  return served == wanted;
}

}  // namespace tw::gpu
