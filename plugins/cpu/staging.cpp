#include "cpu/staging.h"

#include <bit>
#include <numeric>

#include "cpu/rows.h"

namespace tw::cpu {
namespace {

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
  if (weight.gathered || column < 0 || column + kPanelColumns > weight.k)
    return gather_panel(call, input, first, values);
  input.load<Isa>({column, kPanelColumns}, values);
  return 0;
}

// Calls `store(first column, values)` with the rounded values of each panel of some packed columns.
template <typename Isa, typename Round, typename Store>
void round_panels(const LinearCall& call, const InputRow& input, Range columns, const Round& round,
                  const Store& store) {
  for (int first = columns.first; first < columns.first + columns.count; first += kPanelColumns) {
    Panel values;
    uint64_t padding = load_panel<Isa>(call, input, first, values);
    decltype(round(0.0F)) rounded[kPanelColumns];
    for (int i = 0; i < kPanelColumns; ++i) rounded[i] = round(values[i]);
    for (; padding != 0; padding &= padding - 1) rounded[std::countr_zero(padding)] = 0;
    store(first, rounded);
  }
}

template <typename Isa, typename Round>
void stage_floats(const LinearCall& call, const InputRow& input, Range columns, float* staged, const Round& round) {
  round_panels<Isa>(call, input, columns, round, [&](int first, const Panel& values) {
    if (call.weight.dense()) {
      std::memcpy(staged + first, values, sizeof values);
      return;
    }
#pragma GCC unroll 64
    for (int column = 0; column < kPanelColumns; ++column) staged[first + float_place(column)] = values[column];
  });
}

template <typename Isa, typename Round>
void stage_whole(const LinearCall& call, const InputRow& input, const WholeRow row, const Round& round) {
  std::fill_n(row.strip_sums(), ceil_div(row.columns, kStripColumns), 0);
  round_panels<Isa>(call, input, {0, row.columns}, round, [&](int first, const int32_t (&values)[kPanelColumns]) {
#pragma GCC unroll 64
    for (int column = 0; column < kPanelColumns; ++column) {
      row.bytes()[first + byte_place(column)] = static_cast<int8_t>(values[column]);
      if (!Isa::kAddsByteProducts)
        row.shorts()[first + short_place<Isa>(column)] = static_cast<int16_t>(values[column]);
    }
    for (int half = 0; half < kPanelColumns; half += kHalfColumns) {
      const int sum = std::accumulate(values + half, values + half + kHalfColumns, 0);
      row.half_sums()[(first + half) / kHalfColumns] = static_cast<int16_t>(sum);
      row.strip_sums()[first / kStripColumns] += sum;
    }
  });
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
      stage_floats<Isa>(call, input, block, staged, [scale](float value) { return value * scale; });
      return;
    }
    const uint32_t largest = input.largest<Isa>({block.first, std::min(block.count, weight.k - block.first)});
    const float scale = row_scale(largest, ValueType::kFp8, call.x_scales, batch, input.row);
    stage_floats<Isa>(call, input, block, staged, [scale, inverse = 1 / scale](float value) {
      return from_float8(round_to_fp8(value * inverse), Float8::kE4m3) * scale;
    });
  });
}

template <typename Isa>
void stage_int8(const LinearCall& call, int batch, const InputRow& input, const WholeRow& row) {
  if (input.x.type == ValueType::kInt8) {
    row.scale() = call.x_scales.at(batch, input.row);
    stage_whole<Isa>(call, input, row, [](float value) { return static_cast<int32_t>(value); });
    return;
  }
  row.scale() = row_scale(input.largest<Isa>({0, call.weight.k}), ValueType::kInt8, call.x_scales, batch, input.row);
  // As round_to_int8, in a form that the compiler turns into vectors.
  stage_whole<Isa>(call, input, row, [inverse = 1 / row.scale()](float value) {
    const auto bits = bits_as<uint32_t>(value * inverse);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    const uint32_t clamped = magnitude > 0x7F800000 ? 0 : std::min(magnitude, bits_as<uint32_t>(127.0F));
    return bits_as<int32_t>(bits_as<float>(clamped | (bits ^ magnitude)) + kRounder) - bits_as<int32_t>(kRounder);
  });
}

template <typename Isa>
void stage_in_mode(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged) {
  const InputRow input =
      InputRow{call.x.of_batch(batch), row, call.smoothing}.normalized<Isa>(call.norm, call.weight.k);
  const ValueType type = element_of(spec.compute);
  const Range all{0, call.weight.packed_k};
  if (type == ValueType::kFp8) {
    stage_fp8<Isa>(call, spec.scales_blocks, batch, input, staged);
  } else if (type == ValueType::kInt8) {
    stage_int8<Isa>(call, batch, input, {staged, all.count});
  } else if (type == input.x.type && !input.is_scaled()) {
    stage_floats<Isa>(call, input, all, staged, [](float value) { return value; });
  } else {
    stage_floats<Isa>(call, input, all, staged, [&](float value) { return round_to(value, type); });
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
template void stage_row<Avx512>(const LinearCall&, const LinearSpec&, int, int64_t, float*);
#endif

}  // namespace tw::cpu
