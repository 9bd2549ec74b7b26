// Rows of x: smoothed, and quantized to INT8 or FP8.
#pragma once

#include <algorithm>
#include <numeric>

#include "common/ops/linear.h"
#include "common/util/range.h"
#include "common/util/thread_pool.h"
#include "cpu/instruction_sets.h"

namespace tw::cpu {

using Panel = float[kPanelColumns];

struct InputRow {
  Matrix x;
  int64_t row;
  Matrix smoothing;
  Matrix gains{};  // Of a norm, if it has data.
  float factor = 1;

  // Every instruction set adds the squares in the same order.
  template <typename Isa>
  [[nodiscard]] InputRow normalized(const RowNorm& norm, int columns) const {
    if (!norm.exists()) return *this;
    double squares[kPanelColumns] = {};
    InputRow{x, row, {}}.for_each_panel<Isa>({0, columns}, [&](const Panel& values) {
      for (int i = 0; i < kPanelColumns; ++i) squares[i] += double{values[i]} * values[i];
    });
    const auto total = static_cast<float>(std::accumulate(squares, squares + kPanelColumns, 0.0));
    return {x, row, smoothing, norm.weight, inverse_rms(total, columns, norm.epsilon)};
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

  // The values of up to a panel of columns, in vectors.
  template <typename Isa>
  void load(Range columns, Panel& values) const {
    const auto load_row = [&](const Matrix& from, int64_t start, Panel& to) {
      load_floats<Isa>(from.data, start + columns.first * from.column_stride, from.column_stride, from.type,
                       columns.count, to);
    };
    if (is_quantized(x.type)) {
      for (int i = 0; i < columns.count; ++i) values[i] = (*this)[columns.first + i];
      return;
    }
    load_row(x, row * x.row_stride, values);
    Panel other;
    if (gains.data != nullptr) {
      load_row(gains, 0, other);
      for (int i = 0; i < columns.count; ++i) values[i] = values[i] * factor * other[i];
    }
    if (smoothing.data != nullptr) {
      load_row(smoothing, 0, other);
      for (int i = 0; i < columns.count; ++i) values[i] /= other[i];
    }
  }

  // The last is filled up with zeros.
  template <typename Isa, typename Visit>
  void for_each_panel(Range columns, const Visit& visit) const {
    for_each_range(columns.count, kPanelColumns, [&](Range part) {
      Panel values;
      load<Isa>({columns.first + part.first, part.count}, values);
      std::fill(values + part.count, values + kPanelColumns, 0.0F);
      visit(values);
    });
  }

  // As `row_scale` takes it.
  template <typename Isa>
  [[nodiscard]] uint32_t largest(Range columns) const {
    uint32_t found = 0;
    for_each_panel<Isa>(columns, [&](const Panel& values) {
      for (const float value : values) found = std::max(found, magnitude_bits(value));
    });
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
