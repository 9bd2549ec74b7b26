// Rows of x: smoothed, and quantized to INT8.
#pragma once

#include <algorithm>

#include "common/ops/linear.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

struct InputRow {
  Matrix x;
  int64_t row;
  Matrix smoothing;

  [[nodiscard]] float operator[](int column) const {
    const float value = load_value(x.data, row * x.row_stride + column * x.column_stride, x.type);
    return smoothing.data == nullptr
               ? value
               : value / load_float(smoothing.data, column * smoothing.column_stride, smoothing.type);
  }

  // As `row_scale` takes it.
  [[nodiscard]] uint32_t largest(int columns) const {
    uint32_t found = 0;
    for (int column = 0; column < columns; ++column) found = std::max(found, magnitude_bits((*this)[column]));
    return found;
  }
};

inline void quantize_rows(const QuantizeRowsCall& call, ThreadPool& pool) {
  pool.for_each(int64_t{call.batches} * call.rows, [&](int64_t index) {
    const auto batch = static_cast<int>(index / call.rows);
    const InputRow input{call.x.of_batch(batch), index % call.rows, call.smoothing};
    const float scale = row_scale(input.largest(call.columns), call.x_scales, batch, input.row);
    *call.y_scales.address(batch, input.row) = scale;
    int8_t* y = static_cast<int8_t*>(call.y.of_batch(batch).data) + input.row * call.y.row_stride;
    for (int column = 0; column < call.columns; ++column) {
      y[column * call.y.column_stride] = static_cast<int8_t>(round_to_int8(input[column] * (1 / scale)));
    }
  });
}

}  // namespace tw::cpu
