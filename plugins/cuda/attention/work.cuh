// A block's rows and keys, and the way of its results to y or to the workspace.
#pragma once

#include <numbers>

#include "cuda/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Stands for the largest of no scores. Unlike minus infinity, it can be subtracted from itself.
inline constexpr float kNoScore = -0x1p126F;

// `exp2f` spends further instructions on subnormal results.
__device__ __forceinline__ float power_of_2(float exponent) {
  float power = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

struct AttentionWork {
  const AttentionParams& p;
  int head;  // Of the caches.
  RowTile tile;
  int first_key = 0;
  int end_key = 0;

  // By whole warps. A sequence's last tiles are its longest, so they go first. Splits meet at multiples of `keys`.
  __device__ __forceinline__ AttentionWork(const AttentionParams& params, int rows, int keys)
      : p(params),
        head(p.call.heads.remainder(static_cast<int>(blockIdx.x))),
        tile(find_tile(p.call, p.tiles - 1 - p.call.heads.quotient(static_cast<int>(blockIdx.x)), rows)) {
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

// Some columns of a row, over some of its keys. Sums and total are relative to the largest score.
template <int kColumns>
struct PartialSoftmax {
  float largest = kNoScore;
  float total = 0;
  float sums[kColumns] = {};

  template <int kCount>
  __device__ __forceinline__ static PartialSoftmax merged(const PartialSoftmax (&parts)[kCount]) {
    PartialSoftmax all;
#pragma unroll
    for (int i = 0; i < kCount; ++i) all.largest = fmaxf(all.largest, parts[i].largest);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float decay = power_of_2(parts[i].largest - all.largest);
      all.total = fmaf(decay, parts[i].total, all.total);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) all.sums[j] = fmaf(decay, parts[i].sums[j], all.sums[j]);
    }
    return all;
  }
};

// One row's results.
struct RowOutput {
  float factor = 0;
  Matrix to;  // Its one row.

  // `total` is its softmax's denominator, relative to the `largest` score. Of the threads that share it, one `leads`.
  __device__ __forceinline__ RowOutput(const AttentionWork& work, int row, float largest, float total, bool leads) {
    const AttentionParams& p = work.p;
    if (total != 0) factor = __fdividef(p.call.caches[1].scale(work.head), total);
    const int token = p.call.token(work.tile, row);
    const int head = p.call.query_head(work.tile, row, work.head);
    const float log_sum = largest + __log2f(total);
    if (p.leaves_partials()) {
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
