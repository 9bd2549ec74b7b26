// What the CPU's decoders share. They take a few rows of a slab at a time, a panel after the other.
#pragma once

#include "common/util/range.h"
#include "common/weight_types/weight_type.h"
#include "cpu/vectors.h"

namespace tw::cpu {

inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;

// What decoders give and how it is multiplied: so many rows are decoded at once, and so many tokens take four of them.
struct FloatKind {
  using Vector = Floats;
  using Sum = Floats;
  static constexpr int kRows = 4;
  static constexpr int kTokens = 3;  // 4 x 3 sums, 3 tokens' values and 1 of weights fill AVX2's 16 registers.
  static constexpr int kSlabVectors = kSlabColumns / kLanes;
};
struct ShortKind {
  using Vector = Shorts;
  using Sum = Ints;
  static constexpr int kRows = kLanes;
  static constexpr int kTokens = 2;  // A product needs a register too.
  static constexpr int kSlabVectors = kSlabColumns / (2 * kLanes);
};

// Lane i is row i of eight. A weight is (level - zero) x scale + addend.
struct SpanVectors {
  Floats scale;
  Ints zero;
  Floats addend;
};

// At least of the `kRows` rows from `first_row` on, which is a multiple of that.
template <PackedType Type, typename Isa, int kRows>
void load_span(const ScaleFormat& format, const uint8_t* slab, int span, int first_row, SpanVectors& to) {
  if constexpr (std::is_same_v<Type, Int4>) {
    const int index = span * kSlabRows + (first_row & -kLanes);
    to.scale = load_floats<Isa>(slab + Int4::kCodeBytes, index, format.type);
    to.zero = splat<Ints>(int{format.common_zero});
    if (format.has_zeros) {
      const auto zeros = load_vector<int32_t>(slab + Int4::zeros_offset(format) + index / 2);
      to.zero = splat<Ints>(zeros) >> Ints{0, 4, 8, 12, 16, 20, 24, 28} & 15;
    }
    to.addend = Floats{};
    if (format.extra != Extra::kNone)
      to.addend = load_floats<Isa>(slab + Int4::extras_offset(format), index, format.type);
    if (format.extra == Extra::kFloatZero) to.addend *= -to.scale;
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const int row = (first_row & -2) + i;
      const SpanParams own = Type::params(format, slab, span, row);
      to.scale[row % kLanes] = own.scale;
      to.zero[row % kLanes] = own.zero;
      to.addend[row % kLanes] = format.addend(own);
    }
  }
}

// Calls `load(span of the slab, place)` for each span of a panel. Its place is the first of the panel's steps that it
// has. Returns the place of the span that has the panel's second half.
template <typename Load>
int for_each_span(const ScaleFormat& format, int panel, const Load& load) {
  const int shift = __builtin_ctz(format.span);
  for (int column = 0; column < kPanelColumns; column += format.span)
    load((panel * kPanelColumns + column) >> shift, column / kStepColumns);
  return format.span < kPanelColumns ? kPanelSteps / 2 : 0;
}

// While some rows of a slab are decoded, as large a share of a later one is fetched.
inline void prefetch_share(const uint8_t* slab, int slab_bytes, Range rows) {
  const int end = (rows.first + rows.count) * slab_bytes / kSlabRows;
  for (int offset = rows.first * slab_bytes / kSlabRows; offset < end; offset += kCacheLine)
    __builtin_prefetch(slab + offset);
}

}  // namespace tw::cpu
