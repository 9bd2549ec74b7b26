#include "cpu/staging.h"

#include <bit>

#include "cpu/rows.h"
#include "cpu/vectors.h"

namespace tw::cpu {
namespace {

using Panel = float[kPanelColumns];

// Both give the order of the packed columns, and return a bit for each one that is padding.
[[gnu::noinline]] uint64_t gather_panel(const LinearCall& call, const InputRow& input, int first, Panel& values) {
  const auto* column_map = call.weight.column_map(call.packed);
  uint64_t padding = 0;
  for (int i = 0; i < kPanelColumns; ++i) {
    const int column = call.weight.source_column(column_map, first + i);
    values[i] = column < 0 ? 0 : input[column];
    padding |= (column < 0 ? uint64_t{1} : 0) << i;
  }
  return padding;
}

template <typename Isa>
uint64_t load_panel(const LinearCall& call, const InputRow& input, int first, Panel& values) {
  const WeightLayout& weight = call.weight;
  const int column = first - weight.lead;
  if (weight.gathered || column < 0 || column + kPanelColumns > weight.k || !input.is_plain())
    return gather_panel(call, input, first, values);
  load_floats<Isa>(input.x.data, input.row * input.x.row_stride + column, 1, input.x.type, kPanelColumns, values);
  return 0;
}

// `columns` are packed ones, in whole panels.
template <typename Isa, typename Element, typename Round>
void stage_columns(const LinearCall& call, const InputRow& input, Range columns, Element* staged, const Round& round) {
  for (int first = columns.first; first < columns.first + columns.count; first += kPanelColumns) {
    Panel values;
    uint64_t padding = load_panel<Isa>(call, input, first, values);
    Element rounded[kPanelColumns];
    for (int i = 0; i < kPanelColumns; ++i) rounded[i] = static_cast<Element>(round(values[i]));
    for (; padding != 0; padding &= padding - 1) rounded[std::countr_zero(padding)] = 0;
    if (call.weight.dense()) {
      std::memcpy(staged + first, rounded, sizeof rounded);
      continue;
    }
#pragma GCC unroll 64
    for (int byte = 0; byte < kPanelColumns; ++byte)
      staged[first + (sizeof(Element) == 2 ? short_of_byte(byte) : byte)] = rounded[column_of_byte(byte)];
  }
}

// With its scales multiplied in, which differs from scaling each slab's sum only by FP32's rounding.
template <typename Isa>
void stage_fp8(const LinearCall& call, bool scales_blocks, int batch, const InputRow& input, float* staged) {
  const WeightLayout& weight = call.weight;
  for_each_range(weight.packed_k, scales_blocks ? kScaleBlockColumns : weight.packed_k, [&](Range block) {
    if (input.x.type == ValueType::kFp8) {
      const RowScales& given = call.x_scales;
      const float scale = given.by_blocks ? *given.address(batch, input.row, block.first / kScaleBlockColumns)
                                          : given.at(batch, input.row);
      stage_columns<Isa>(call, input, block, staged, [scale](float value) { return value * scale; });
      return;
    }
    const uint32_t largest = input.largest<Isa>({block.first, std::min(block.count, weight.k - block.first)});
    const float scale = row_scale(largest, ValueType::kFp8, call.x_scales, batch, input.row);
    stage_columns<Isa>(call, input, block, staged, [scale, inverse = 1 / scale](float value) {
      return from_float8(round_to_fp8(value * inverse), Float8::kE4m3) * scale;
    });
  });
}

// Returns the row's scale.
template <typename Isa, typename Element>
float stage_int8(const LinearCall& call, int batch, const InputRow& input, Element* staged) {
  const Range all{0, call.weight.packed_k};
  if (input.x.type == ValueType::kInt8) {
    stage_columns<Isa>(call, input, all, staged, [](float value) { return value; });
    return call.x_scales.at(batch, input.row);
  }
  const float scale =
      row_scale(input.largest<Isa>({0, call.weight.k}), ValueType::kInt8, call.x_scales, batch, input.row);
  // As round_to_int8, in a form that the compiler turns into vectors.
  stage_columns<Isa>(call, input, all, staged, [inverse = 1 / scale](float value) {
    const auto bits = bits_as<uint32_t>(value * inverse);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    const uint32_t clamped = magnitude > 0x7F800000 ? 0 : std::min(magnitude, bits_as<uint32_t>(127.0F));
    return to_whole(bits_as<float>(clamped | (bits ^ magnitude)));
  });
  return scale;
}

template <typename Isa>
void stage_in_mode(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged) {
  const InputRow input = InputRow{call.x.of_batch(batch), row, call.smoothing}.normalized(call.norm, call.weight.k);
  const ValueType type = element_of(spec.compute);
  const Range all{0, call.weight.packed_k};
  if (type == ValueType::kFp8) {
    stage_fp8<Isa>(call, spec.scales_blocks, batch, input, staged);
  } else if (type == ValueType::kInt8) {
    staged[all.count] = call.weight.type == WeightType::kInt4
                            ? stage_int8<Isa>(call, batch, input, reinterpret_cast<int16_t*>(staged))
                            : stage_int8<Isa>(call, batch, input, staged);
  } else if (type == input.x.type && !input.is_scaled()) {
    stage_columns<Isa>(call, input, all, staged, [](float value) { return value; });
  } else {
    stage_columns<Isa>(call, input, all, staged, [&](float value) { return round_to(value, type); });
  }
}

}  // namespace

template <typename Isa>
void stage_row(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged) {
  Isa::run([&] { stage_in_mode<Isa>(call, spec, batch, row, staged); });
}

template void stage_row<Baseline>(const LinearCall&, const LinearSpec&, int, int64_t, float*);
#ifdef __x86_64__
template void stage_row<Avx2>(const LinearCall&, const LinearSpec&, int, int64_t, float*);
#endif

}  // namespace tw::cpu
