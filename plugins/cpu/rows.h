// Rows of x: smoothed, and quantized to INT8 or FP8.
#pragma once

#include <algorithm>

#include "common/ops/linear.h"
#include "common/util/range.h"
#include "common/util/thread_pool.h"
#include "cpu/vectors.h"

namespace tw::cpu {

struct InputRow {
  Matrix x;
  int64_t row;
  Matrix smoothing;
  Matrix gains{};  // Of a norm, if it has data.
  float factor = 1;

  [[nodiscard]] InputRow normalized(const RowNorm& norm, int columns) const {
    if (!norm.exists()) return *this;
    const InputRow plain{x, row, {}};
    double squares = 0;
    for (int column = 0; column < columns; ++column) squares += double{plain[column]} * plain[column];
    return {x, row, smoothing, norm.weight, inverse_rms(static_cast<float>(squares), columns, norm.epsilon)};
  }

  [[nodiscard]] float operator[](int column) const {
    const int64_t index = row * x.row_stride + column * x.column_stride;
    float value = x.type == ValueType::kFp8 ? from_float8(static_cast<const uint8_t*>(x.data)[index], Float8::kE4m3)
                                            : load_value(x.data, index, x.type);
    if (gains.data != nullptr)
      value = value * factor * load_float(gains.data, column * gains.column_stride, gains.type);
    return smoothing.data == nullptr
               ? value
               : value / load_float(smoothing.data, column * smoothing.column_stride, smoothing.type);
  }

  [[nodiscard]] bool is_scaled() const { return gains.data != nullptr || smoothing.data != nullptr; }
  // Whether vectors can load it.
  [[nodiscard]] bool is_plain() const { return x.column_stride == 1 && !is_quantized(x.type) && !is_scaled(); }

  // As `row_scale` takes it.
  template <typename Isa>
  [[nodiscard]] uint32_t largest(Range columns) const {
    Ints lanes{};
    int i = 0;
    for (; is_plain() && i + kLanes <= columns.count; i += kLanes) {
      const Ints own =
          bits_as<Ints>(load_floats<Isa>(x.data, row * x.row_stride + columns.first + i, x.type)) & 0x7FFFFFFF;
      lanes = own > lanes ? own : lanes;
    }
    uint32_t found = 0;
    for (int lane = 0; lane < kLanes; ++lane) found = std::max<uint32_t>(found, lanes[lane]);
    for (; i < columns.count; ++i) found = std::max(found, magnitude_bits((*this)[columns.first + i]));
    return found;
  }
};

inline void quantize_rows(const QuantizeRowsCall& call, ThreadPool& pool) {
  pool.for_each(int64_t{call.batches} * call.rows, [&](int64_t index) {
    const auto batch = static_cast<int>(index / call.rows);
    const InputRow input{call.x.of_batch(batch), index % call.rows, call.smoothing};
    const RowScales& scales = call.y_scales;
    uint8_t* y = static_cast<uint8_t*>(call.y.of_batch(batch).data) + input.row * call.y.row_stride;
    for_each_range(call.columns, scales.by_blocks ? kScaleBlockColumns : call.columns, [&](Range block) {
      const float scale = row_scale(input.largest<Baseline>(block), call.y.type, call.x_scales, batch, input.row);
      *scales.address(batch, input.row, block.first / kScaleBlockColumns) = scale;
      for (int column = block.first; column < block.first + block.count; ++column) {
        const float value = input[column] * (1 / scale);
        y[column * call.y.column_stride] =
            call.y.type == ValueType::kFp8 ? round_to_fp8(value) : static_cast<uint8_t>(round_to_int8(value));
      }
    });
  });
}

}  // namespace tw::cpu
