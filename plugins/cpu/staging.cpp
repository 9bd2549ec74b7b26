#include "cpu/staging.h"

#include "cpu/rows.h"

namespace tw::cpu {
namespace {

// `columns` are packed ones, in whole panels.
template <typename Round>
void stage_columns(const LinearCall& call, const InputRow& input, Range columns, float* staged, const Round& round) {
  const WeightLayout& weight = call.weight;
  const auto* column_map = weight.column_map(call.packed);
  for (int panel = columns.first; panel < columns.first + columns.count; panel += kPanelColumns) {
#pragma GCC unroll 8
    for (int i = 0; i < kPanelColumns; ++i) {
      const int column = weight.source_column(column_map, panel + (weight.dense() ? i : column_of_byte(i)));
      staged[panel + i] = column < 0 ? 0.0F : round(input[column]);
    }
  }
}

// With its scales multiplied in, which differs from scaling each slab's sum only by FP32's rounding.
void stage_fp8(const LinearCall& call, bool scales_blocks, int batch, const InputRow& input, float* staged) {
  const WeightLayout& weight = call.weight;
  for_each_range(weight.packed_k, scales_blocks ? kScaleBlockColumns : weight.packed_k, [&](Range block) {
    if (input.x.type == ValueType::kFp8) {
      const RowScales& given = call.x_scales;
      const float scale = given.by_blocks ? *given.address(batch, input.row, block.first / kScaleBlockColumns)
                                          : given.at(batch, input.row);
      stage_columns(call, input, block, staged, [scale](float value) { return value * scale; });
      return;
    }
    const uint32_t largest = input.largest({block.first, std::min(block.count, weight.k - block.first)});
    const float scale = row_scale(largest, ValueType::kFp8, call.x_scales, batch, input.row);
    stage_columns(call, input, block, staged, [scale, inverse = 1 / scale](float value) {
      return from_float8(round_to_fp8(value * inverse), Float8::kE4m3) * scale;
    });
  });
}

}  // namespace

void stage_row(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged) {
  const InputRow input{call.x.of_batch(batch), row, call.smoothing};
  const ValueType type = element_of(spec.compute);
  const Range all{0, call.weight.packed_k};
  float& scale = staged[all.count];
  if (type == ValueType::kFp8) {
    stage_fp8(call, spec.scales_blocks, batch, input, staged);
  } else if (type == input.x.type && call.smoothing.data == nullptr) {
    if (type == ValueType::kInt8) scale = call.x_scales.at(batch, row);
    stage_columns(call, input, all, staged, [](float value) { return value; });
  } else if (type == ValueType::kInt8) {
    scale = row_scale(input.largest({0, call.weight.k}), type, call.x_scales, batch, row);
    stage_columns(call, input, all, staged,
                  [inverse = 1 / scale](float value) { return static_cast<float>(round_to_int8(value * inverse)); });
  } else {
    stage_columns(call, input, all, staged, [&](float value) { return round_to(value, type); });
  }
}

}  // namespace tw::cpu
