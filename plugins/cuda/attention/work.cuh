// A block's rows and keys, and the way of its results to y or to the workspace.
#pragma once

#include <numbers>

#include "cuda/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Stands for the largest of no scores. Unlike minus infinity, it can be subtracted from itself.
inline constexpr float kNoScore = -0x1p126F;

struct AttentionWork {
  const AttentionParams& p;
  int head;  // Of the caches.
  RowTile tile;
  int first_key = 0;
  int end_key = 0;

  // By whole warps. A sequence's last tiles are its longest, so they go first. Splits meet at multiples of `keys`.
  __device__ __forceinline__ AttentionWork(const AttentionParams& params, int rows, int keys)
      : p(params),
        head(static_cast<int>(blockIdx.x % p.call.heads)),
        tile(find_tile(p.call, p.tiles - 1 - quotient(static_cast<int>(blockIdx.x), p.call.heads), rows)) {
    if (tile.rows <= 0) return;
    const int first = p.call.first_key(p.call.last_key(tile, 0));
    const int count = max(p.call.last_key(tile, tile.rows - 1) + 1 - first, 0);
    const int each = round_up(quotient(count + p.splits - 1, p.splits), keys);
    first_key = first + static_cast<int>(blockIdx.y) * each;
    end_key = min_of(first_key + each, first + count);
  }

  // Turns a product of query and key into a score, to base 2.
  [[nodiscard]] __device__ __forceinline__ float score_factor() const {
    return p.call.scale * std::numbers::log2e_v<float> * p.call.caches[0].scale(head);
  }

 private:
  // Each lane tries a sequence, since every round waits for memory.
  __device__ __forceinline__ static RowTile find_tile(const AttentionCall& call, int tile, int rows) {
    int low = 0;
    for (int count = call.sequences; count > 1;) {
      const int step = ceil_div(count, kWarpThreads);
      const int own = lane_index() * step;
      const int skipped =
          step * max(__popc(lanes_where(own < count && call.first_tile(low + own, rows) <= tile)) - 1, 0);
      low += skipped;
      count = min_of(step, count - skipped);
    }
    return call.locate(tile, rows, low);
  }
};

// One row's results.
struct RowOutput {
  float factor;
  Matrix to;  // Its one row.

  // `total` is its softmax's denominator, relative to the `largest` score. Of the threads that share it, one `leads`.
  __device__ __forceinline__ RowOutput(const AttentionWork& work, int row, float largest, float total, bool leads)
      : factor(total == 0 ? 0 : work.p.call.caches[1].scale(work.head) / total) {
    const AttentionParams& p = work.p;
    const int token = p.call.token(work.tile, row);
    const int head = p.call.query_head(work.tile, row, work.head);
    const float log_sum = largest + log2f(total);
    if (p.splits > 1) {
      if (leads) p.log_sums(token, head)[blockIdx.y] = log_sum;
      to = {.data = p.partials(token, head) + blockIdx.y * p.call.spec.head_size, .column_stride = 1};
    } else {
      if (leads) p.call.store_log_sum(token, head, log_sum * std::numbers::ln2_v<float>);
      to = p.call.y.of_batch(head);
      to.data = static_cast<uint8_t*>(to.data) + token * to.row_stride * size_of(to.type);
    }
  }

  __device__ __forceinline__ void store(int index, float sum) const {
    store_float(to.data, index * to.column_stride, to.type, sum * factor);
  }
};

}  // namespace tw::gpu
