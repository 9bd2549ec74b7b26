// Stores one row's result: in y, or in the workspace if its tile is split.
#pragma once

#include <numbers>

#include "cuda/copy/layout.h"
#include "cuda/ops/attention/work.cuh"

namespace tw::gpu {

// Where one row's results go, and what is applied to them.
struct RowTarget {
  void* data;
  int64_t stride;
  float* log_sum;  // Null if nobody wants it.
  float log_unit;
  ValueType type;
  bool vectorizable;
  float value_scale = 1;
  float sink = -INFINITY;

  __device__ __forceinline__ static RowTarget in_y(const AttentionCall& call, const Piece& piece, int row) {
    const int token = call.token(piece.tile, row);
    const int head = call.query_head(piece.tile, row, piece.head);
    const Matrix y = call.y.of_batch(head);
    return {static_cast<uint8_t*>(y.data) + token * y.row_stride * size_of(y.type),
            y.column_stride,
            call.log_sum_of(token, head),
            std::numbers::ln2_v<float>,
            y.type,
            y.vectorizable};
  }

  // For sums of the values as they are stored.
  __device__ __forceinline__ static RowTarget of(const AttentionWork& work, int row) {
    const AttentionCall& call = work.p.call;
    const Piece& piece = work.piece;
    const Partials& partials = work.p.partials;
    const int place = (piece.first_slot + piece.part) * partials.rows + row;
    RowTarget own =
        piece.parts == 1
            ? in_y(call, piece, row)
            : RowTarget{partials.sums + place * partials.size, 1, partials.log_sums + place, 1, ValueType::kF32, true};
    own.value_scale = call.caches[1].scale(piece.head);
    if (piece.part == 0) own.sink = Variant::sink(call, call.query_head(piece.tile, row, piece.head));
    return own;
  }
};

struct RowOutput {
  RowTarget to;
  float factor;

  // `total` is its softmax's denominator, relative to the `largest` score. Of the threads that share it, one `leads`.
  __device__ __forceinline__ RowOutput(const RowTarget& target, float largest, float total, bool leads) : to(target) {
    const Normalisation end = Variant::normalise(largest, total, to.sink, to.value_scale);
    factor = end.factor;
    if (leads && to.log_sum != nullptr) *to.log_sum = end.log_sum * to.log_unit;
  }

  __device__ __forceinline__ void store(int index, float sum) const {
    store_float(to.data, index * to.stride, to.type, sum * factor);
  }

  // From a multiple of 4 on, in a row of `size`.
  __device__ __forceinline__ void store_four(int index, const float (&sums)[4], int size) const {
    if (!to.vectorizable || index + 4 > size) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (index + i < size) store(index + i, sums[i]);
      }
    } else if (to.type == ValueType::kF32) {
      static_cast<float4*>(to.data)[index / 4] = {sums[0] * factor, sums[1] * factor, sums[2] * factor,
                                                  sums[3] * factor};
    } else {
      const auto pair = [&](int i) {
        return to.type == ValueType::kF16 ? pack_pair<ValueType::kF16>(sums[i] * factor, sums[i + 1] * factor)
                                          : pack_pair<ValueType::kBf16>(sums[i] * factor, sums[i + 1] * factor);
      };
      static_cast<uint2*>(to.data)[index / 4] = {pair(0), pair(2)};
    }
  }
};

}  // namespace tw::gpu
