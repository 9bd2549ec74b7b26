// A block's rows and keys.
#pragma once

#include "cuda/ops/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

enum class TileOrder : uint8_t {
  kLastFirst,     // A sequence's last tiles are its longest.
  kLeadingFirst,  // Each sequence's first tile, which needs no search, and then the others, of which a decode has none.
};

struct AttentionWork {
  const AttentionParams& p;
  int head;  // Of the caches.
  RowTile tile;
  int first_key = 0;
  int end_key = 0;

  // By whole warps. Splits meet at multiples of `keys`.
  __device__ __forceinline__ AttentionWork(const AttentionParams& params, int rows, int keys,
                                           TileOrder order = TileOrder::kLastFirst)
      : p(params),
        head(p.call.heads.remainder(static_cast<int>(blockIdx.x))),
        tile(find_tile(p.call.heads.quotient(static_cast<int>(blockIdx.x)), rows, order)) {
    if (tile.rows <= 0) return;
    const int first = p.call.first_key(p.call.last_key(tile, 0));
    const int count = max(p.call.last_key(tile, tile.rows - 1) + 1 - first, 0);
    const int each = round_up(p.splits.quotient(count + p.splits - 1), keys);
    first_key = first + static_cast<int>(blockIdx.y) * each;
    end_key = min_of(first_key + each, first + count);
  }

  // Turns a product of query and key into a score, to base 2.
  [[nodiscard]] __device__ __forceinline__ float score_factor() const {
    return p.call.scale * std::numbers::log2e_v<float> * p.call.caches[0].scale(head);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ RowTile find_tile(int index, int rows, TileOrder order) const {
    const AttentionCall& call = p.call;
    if (order == TileOrder::kLastFirst) {
      const int number = p.tiles - 1 - index;
      return call.locate(number, rows, last_sequence([&](int own) { return call.first_tile(own, rows) <= number; }));
    }
    int sequence = index;
    int within = 0;
    if (index >= call.sequences) {
      const int number = index - call.sequences;
      sequence = last_sequence([&](int own) { return call.first_tile(own, rows) - own <= number; });
      within = number + 1 - (call.first_tile(sequence, rows) - sequence);
    }
    return call.tile_of(sequence, within, rows);
  }

  // For which `holds`, or the first. Each lane tries one, since every round waits for memory.
  template <typename Holds>
  [[nodiscard]] __device__ __forceinline__ int last_sequence(const Holds& holds) const {
    int low = 0;
    for (int count = p.call.sequences; count > 1;) {
      const int step = ceil_div(count, kWarpThreads);
      const int own = lane_index() * step;
      const int skipped = step * max(__popc(lanes_where(own < count && holds(low + own))) - 1, 0);
      low += skipped;
      count = min_of(step, count - skipped);
    }
    return low;
  }
};

}  // namespace tw::gpu
