// Divides the keys of a batch that is one tile for each head, such as a single sequence's decode. It needs no search
// through the lengths. While its context is short, one cluster takes a head and merges the result itself. A long one is
// spread over all the blocks, which leave their parts to the merge kernel.
#pragma once

#include "cuda/ops/attention/piece.h"

namespace tw::gpu {

struct LonePlan {
  Divisor cluster;  // Its blocks. Without clusters, one.
  Divisor blocks;   // For each head, in whole clusters.
  int32_t most_cluster_passes = INT32_MAX;

  // For one of a head's blocks. It has no rows if that is not needed.
  [[nodiscard]] TW_HOST_DEVICE Piece piece(const AttentionCall& call, const Tiling& tiling, int head, int block) const {
    const RowTile all = call.rows_of(0);
    const KeySpan keys = tiling.span(call, all);
    const bool is_spread = keys.passes > most_cluster_passes;
    const int each =
        is_spread ? blocks.quotient(keys.passes + blocks - 1) : cluster.quotient(keys.passes + cluster - 1);
    Piece own = tiling.piece(all, head, keys, block * each, (block + 1) * each);
    if (is_spread ? block * each >= keys.passes : block >= cluster) {
      own.tile.rows = 0;
    } else if (is_spread) {
      own.part = block;
      own.parts = quotient(keys.passes + each - 1, each);
      own.first_slot = head * blocks;
    }
    return own;
  }
};

}  // namespace tw::gpu
