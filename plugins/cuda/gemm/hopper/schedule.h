// What is chosen for each run of a wgmma kernel: how tiles, K and shared memory are divided.
#pragma once

#include <cstdint>

#include "common/util/range.h"
#include "cuda/gemm/shared/work_source.h"

namespace tw::gpu {

inline constexpr int kMaxCluster = 8;
inline constexpr int kBarrierBytes = 1024;  // At the start of shared memory; the ring of x needs this alignment.

inline constexpr int kInverseBits = 20;  // Enough to divide any of a tile's chunk numbers exactly.

// The grid is (blocks of a cluster, clusters, batches). A cluster either splits the K of one tile or shares one x
// between two.
struct WgmmaSchedule {
  int groups = 0;      // As the tile's.
  int split = 1;       // Blocks that divide a tile's K.
  int share = 1;       // Blocks with neighbouring rows and the same tokens, to which x is multicast.
  int k_shift = 0;     // 2^this warpgroups of a block divide its K in turn; the others divide its rows.
  int row_blocks = 0;  // Of a tile.
  int row_units = 0;   // Tiles, or pairs of them that share x, along N.
  int token_tiles = 0;
  int stripe = 1;    // Token tiles that units cover before they move on along N.
  int clusters = 0;  // If fewer than the units, each takes several; never if `reduces`.
  int slabs_each = 0;
  int slabs_left_over = 0;
  int chunks_each = 0;               // Of a tile's, for each block that divides its K to finish.
  uint32_t inverse_chunks_each = 0;  // In units of 2^-kInverseBits, rounded up.
  int warp_chunks = 0;               // Each warp's share of those.

  bool partials_reuse_ring = false;
  int stages = 0;
  int x_stage_bytes = 0;
  int weight_stage_bytes = 0;
  int cell_bytes = 0;      // Of an Ortho stream's, which follow a stage's slabs.
  int weights_offset = 0;  // In shared memory, as are the next two.
  int patches_offset = 0;
  int partials_offset = 0;
  int shared_bytes = 0;

  [[nodiscard]] TW_HOST_DEVICE int k_groups() const { return 1 << k_shift; }
  [[nodiscard]] TW_HOST_DEVICE int partial_sums() const { return split << k_shift; }
  [[nodiscard]] TW_HOST_DEVICE bool reduces() const { return partial_sums() > 1; }
  [[nodiscard]] TW_HOST_DEVICE int cluster() const { return split * share; }
  [[nodiscard]] TW_HOST_DEVICE int units() const { return row_units * token_tiles; }
  [[nodiscard]] TW_HOST_DEVICE int owner_of_chunk(int number) const {
    return static_cast<int>(number * inverse_chunks_each >> kInverseBits);
  }

  // Units run along N for one stripe of tokens at a time, so that this part of x stays in L2.
  [[nodiscard]] TW_HOST_DEVICE TileIndex tile(int unit, int rank) const {
    TileIndex index{unit, 0};
    if (token_tiles > 1) {
      const int first = quotient(unit, stripe * row_units) * stripe;
      const int within = unit - first * row_units;
      const int width = min_of(stripe, token_tiles - first);
      index.rows = quotient(within, width);
      index.tokens = first + within - index.rows * width;
    }
    if (share > 1) index.rows = index.rows * share + rank;
    return index;
  }

  [[nodiscard]] TW_HOST_DEVICE Range slabs(int rank) const {
    const int part = split > 1 ? rank : 0;
    return {part * slabs_each + min_of(part, slabs_left_over), slabs_each + (part < slabs_left_over ? 1 : 0)};
  }
};

}  // namespace tw::gpu
