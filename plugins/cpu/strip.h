// Fills a strip: a piece of four weight rows in FP32, which stays in L1 while every token is multiplied against it.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "common/ops/linear.h"
#include "common/util/range.h"
#include "cpu/vectors.h"

namespace tw::cpu {

inline constexpr int kStripRows = 4;
inline constexpr int kStripColumns = 1024;
inline constexpr int kSlabVectors = kSlabColumns / kLanes;

using WeightStrip = Floats[kStripColumns / kLanes][kStripRows];

template <PackedType Type>
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): level() is plain arithmetic.
inline const auto kLevels = [] {
  std::array<float, 1 << Type::kCodeBits> levels{};
  for (size_t code = 0; code < levels.size(); ++code) levels[code] = Type::level(static_cast<int>(code));
  return levels;
}();

// One row's parameters for each lane of a panel's vectors.
struct ExactLanes {
  Floats scale;
  Ints zero;
  Floats addend;

  void set(Ints lanes, const SpanParams& params, float span_addend, const Int8Grid& /*grid*/) {
    scale = lanes ? Floats{} + params.scale : scale;
    zero = lanes ? Ints{} + params.zero : zero;
    addend = lanes ? Floats{} + span_addend : addend;
  }
  template <typename Type>
  [[nodiscard]] Floats decode(Ints codes) const {
    if constexpr (Type::kMiddleLevel != 0) return __builtin_convertvector(codes - zero, Floats) * scale + addend;
    Floats levels;
    for (int lane = 0; lane < kLanes; ++lane) levels[lane] = kLevels<Type>[codes[lane]];
    return levels * scale;
  }
};

// The same for mode a8, which decodes to steps of the row's grid.
struct Int8Lanes {
  Ints slope;
  Ints intercept;

  void set(Ints lanes, const SpanParams& params, float span_addend, const Int8Grid& grid) {
    const Int8Span span = grid.span(params.scale, params.zero, span_addend);
    slope = lanes ? Ints{} + span.slope : slope;
    intercept = lanes ? Ints{} + span.intercept : intercept;
  }
  template <typename Type>
  [[nodiscard]] Floats decode(Ints codes) const {
    return __builtin_convertvector((codes * slope + intercept) >> 4, Floats);
  }
};

// And for eight-bit codes in mode a8.
struct ByteLanes {
  Floats slope;
  Ints zero;

  void set(Ints lanes, const SpanParams& params, float /*span_addend*/, const Int8Grid& grid) {
    slope = lanes ? Floats{} + grid.byte_slope(params.scale) : slope;
    zero = lanes ? Ints{} + params.zero : zero;
  }
  template <typename Type>
  [[nodiscard]] Floats decode(Ints codes) const {
    constexpr float kWhole = 0x1.8p23F;  // Its last bit is worth 1, so a sum with it rounds to nearest even.
    return __builtin_convertvector(codes - zero, Floats) * slope + kWhole - kWhole;
  }
};

// Any eight aligned bytes of a panel hold the same steps in the same lanes, so one vector serves the whole panel.
template <PackedType Type, typename Lanes>
void load_lanes(const WeightLayout& weight, const uint8_t* slab, int panel, int row, const Int8Grid& grid,
                Lanes& lanes) {
  const int span_shift = __builtin_ctz(weight.scales.span);
  const Ints lane_steps = {0, 1, 0, 1, 2, 3, 2, 3};
  static_assert(column_of_byte(5) / kStepColumns == 3 && column_of_byte(58) / kStepColumns == 0);
  for (int column = 0; column < kPanelColumns; column += weight.scales.span) {
    const SpanParams params = Type::params(weight.scales, slab, (panel * kPanelColumns + column) >> span_shift, row);
    lanes.set(lane_steps >= column / kStepColumns, params, weight.scales.addend(params), grid);
  }
}

// Of both rows of a pair.
template <PackedType Type>
std::array<Ints, 2> load_codes(const uint8_t* slab, int pair, int panel, int first_byte) {
  if constexpr (std::derived_from<Type, Nibbles>) {
    const uint8_t* bytes = slab + pair_offset(pair, panel) + first_byte;
    const Ints pairs = {bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], bytes[6], bytes[7]};
    return {pairs & 15, pairs >> 4};
  }
  std::array<Ints, 2> codes{};
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kLanes; ++i) codes[i % 2][i / 2] = Type::code(slab, pair, panel, first_byte + i / 2, i % 2);
  return codes;
}

// `first_row` counts within the slab, as do the grids.
template <PackedType Type, typename Lanes>
void decode_slab(const WeightLayout& weight, const uint8_t* slab, int first_row, const Int8Grid* grids,
                 Floats (*out)[kStripRows]) {
  for (int row = 0; row < kStripRows; row += 2) {
    Lanes even{};
    Lanes odd{};
    for (int panel = 0; panel < 2; ++panel) {
      if (panel == 0 || weight.scales.span < kSlabColumns) {
        load_lanes<Type>(weight, slab, panel, first_row + row, grids[first_row + row], even);
        load_lanes<Type>(weight, slab, panel, first_row + row + 1, grids[first_row + row + 1], odd);
      }
      Floats(*vectors)[kStripRows] = out + panel * kSlabVectors / 2;
#pragma GCC unroll 8
      for (int i = 0; i < kSlabVectors / 2; ++i) {
        const auto [even_codes, odd_codes] = load_codes<Type>(slab, (first_row + row) / 2, panel, i * kLanes);
        vectors[i][row] = even.template decode<Type>(even_codes);
        vectors[i][row + 1] = odd.template decode<Type>(odd_codes);
      }
    }
  }
}

template <PackedType Type, typename Lanes>
void decode_strip(const WeightLayout& weight, const uint8_t* packed, int first_row, Range columns,
                  const Int8Grid* grids, WeightStrip& strip) {
  const int64_t slab_bytes = weight.slab_bytes();
  const uint8_t* slab =
      packed + first_row / kSlabRows * weight.block_bytes() + columns.first / kSlabColumns * slab_bytes;
  for (int i = 0; i < columns.count / kLanes; i += kSlabVectors, slab += slab_bytes) {
    decode_slab<Type, Lanes>(weight, slab, first_row % kSlabRows, grids, strip + i);
  }
}

template <ValueType kType>
Floats widen(const uint8_t* elements) {
  if constexpr (kType == ValueType::kF32) {
    Floats values;
    std::memcpy(&values, elements, sizeof values);
    return values;
  }
  uint16_t h[kLanes];
  std::memcpy(h, elements, sizeof h);
  const Ints bits = Ints{h[0], h[1], h[2], h[3], h[4], h[5], h[6], h[7]};
  if constexpr (kType == ValueType::kBf16) return bits_as<Floats>(bits << 16);
  // As `from_f16`.
  const Ints magnitude = bits & 0x7FFF;
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
  const auto subnormal = bits_as<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  return bits_as<Floats>((magnitude < 0x0400 ? subnormal : normal) | (bits ^ magnitude) << 16);
}

// Columns past K become zeros.
template <ValueType kType>
void load_strip_row(const Matrix& dense, int64_t source_row, int k, Range columns, WeightStrip& strip, int row) {
  const int64_t first = source_row * dense.row_stride + columns.first * dense.column_stride;
  const int existing = std::min(columns.count, k - columns.first);
  int i = 0;
  for (; dense.column_stride == 1 && i + kLanes <= existing; i += kLanes) {
    strip[i / kLanes][row] = widen<kType>(static_cast<const uint8_t*>(dense.data) + (first + i) * size_of(kType));
  }
  for (; i < columns.count; ++i) {
    strip[i / kLanes][row][i % kLanes] =
        i < existing ? load_float(dense.data, first + i * dense.column_stride, kType) : 0;
  }
}

// Rows past N repeat the last.
inline void load_strip(const WeightLayout& weight, const Matrix& dense, int first_row, Range columns,
                       WeightStrip& strip) {
  for (int row = 0; row < kStripRows; ++row) {
    const int source = weight.source_row(std::min(first_row + row, weight.n - 1));
    switch (dense.type) {
      case ValueType::kF16: load_strip_row<ValueType::kF16>(dense, source, weight.k, columns, strip, row); break;
      case ValueType::kBf16: load_strip_row<ValueType::kBf16>(dense, source, weight.k, columns, strip, row); break;
      default: load_strip_row<ValueType::kF32>(dense, source, weight.k, columns, strip, row); break;
    }
  }
}

}  // namespace tw::cpu
