// Finds an attention block's work from its index: a tile of one sequence's rows, a head of the caches, and a range of
// keys. The lengths are in device memory, so the host cannot do this.
#pragma once

#include <numbers>

#include "common/ops/attention_variant.h"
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
    const int first = keys_of(0).first;
    const int count = max(keys_of(tile.rows - 1).last + 1 - first, 0);
    const int each = round_up(p.splits.quotient(count + p.splits - 1), keys);
    first_key = first + static_cast<int>(blockIdx.y) * each;
    end_key = min_of(first_key + each, first + count);
  }

  [[nodiscard]] __device__ __forceinline__ KeyRange keys_of(int row) const {
    return AttentionVariant::keys(p.call, tile, row);
  }
  // With scores to base 2.
  [[nodiscard]] __device__ __forceinline__ AttentionVariant variant() const {
    return {p.call, head, std::numbers::log2e_v<float>};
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
