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

// Where one row's results go.
struct RowTarget {
  void* data;
  int64_t stride;
  float* log_sum;  // Null if nobody wants it.
  float log_unit = 1;
  float value_scale;
  ValueType type = ValueType::kF32;
  bool vectorizable = false;

  __device__ __forceinline__ RowTarget(const AttentionWork& work, int row) {
    const AttentionParams& p = work.p;
    const int token = p.call.token(work.tile, row);
    const int head = p.call.query_head(work.tile, row, work.head);
    value_scale = p.call.caches[1].scale(work.head);
    if (p.leaves_partials()) {
      data = p.partials(token, head) + blockIdx.y * p.call.spec.head_size;
      stride = 1;
      log_sum = p.log_sums(token, head) + blockIdx.y;
    } else {
      const Matrix y = p.call.y.of_batch(head);
      data = static_cast<uint8_t*>(y.data) + token * y.row_stride * size_of(y.type);
      stride = y.column_stride;
      log_sum = p.call.log_sum_of(token, head);
      log_unit = std::numbers::ln2_v<float>;
      type = y.type;
      vectorizable = y.vectorizable;
    }
  }
};

struct RowOutput {
  RowTarget to;
  float factor = 0;

  // `total` is its softmax's denominator, relative to the `largest` score. Of the threads that share it, one `leads`.
  __device__ __forceinline__ RowOutput(const RowTarget& target, float largest, float total, bool leads) : to(target) {
    if (total != 0) factor = __fdividef(to.value_scale, total);
    if (leads && to.log_sum != nullptr) *to.log_sum = (largest + __log2f(total)) * to.log_unit;
  }

  __device__ __forceinline__ void store(int index, float sum) const {
    store_float(to.data, index * to.stride, to.type, sum * factor);
  }

  // From a multiple of 4 on.
  __device__ __forceinline__ void store_four(int index, const float (&sums)[4]) const {
    if (to.vectorizable && to.type != ValueType::kF32) {
      const auto pair = [&](int i) {
        return to.type == ValueType::kF16 ? pack_pair<ValueType::kF16>(sums[i] * factor, sums[i + 1] * factor)
                                          : pack_pair<ValueType::kBf16>(sums[i] * factor, sums[i + 1] * factor);
      };
      static_cast<uint2*>(to.data)[index / 4] = {pair(0), pair(2)};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) store(index + i, sums[i]);
    }
  }
};

}  // namespace tw::gpu
