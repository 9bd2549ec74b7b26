// Stores one row's result: in y, or in the workspace if a second launch merges the splits of its context.
#pragma once

#include <numbers>

#include "cuda/ops/attention/work.cuh"

namespace tw::gpu {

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
  float factor;

  // `total` is its softmax's denominator, relative to the `largest` score. Of the threads that share it, one `leads`.
  __device__ __forceinline__ RowOutput(const RowTarget& target, float largest, float total, bool leads)
      : to(target), factor(AttentionVariant::output_factor(to.value_scale, total)) {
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
