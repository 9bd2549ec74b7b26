// What the CPU's decoders share. A decoder first works out all of a slab's parameters, and then gives the weights of a
// few rows at a time.
#pragma once

#include "common/util/range.h"
#include "common/weight_types/weight_type.h"
#include "cpu/vectors.h"

namespace tw::cpu {

inline constexpr int kMostSpans = kSlabColumns / kStepColumns;  // In a slab.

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

// A weight is (level - zero) x scale + addend.
struct alignas(sizeof(Floats)) SlabParams {
  float scales[kMostSpans][kSlabRows];
  float addends[kMostSpans][kSlabRows];  // Only if the format has extras.
  int32_t zeros[kMostSpans][kSlabRows];  // Only if it has zeros.
  int32_t common_zero;
};

// For scales that are plain floats, one for each row. They lie as [span][row], and extras and zeros follow likewise.
template <PackedType Type, typename Isa>
void load_float_params(const ScaleFormat& format, const uint8_t* slab, SlabParams& to) {
  const int count = format.spans() * kSlabRows;
  const int plane_bytes = count * size_of_float(format.type);
  const uint8_t* from = slab + Type::kCodeBytes;
  load_floats<Isa>(from, 0, 1, format.type, count, to.scales[0]);
  from += plane_bytes;
  if (format.extra != Extra::kNone) {
    load_floats<Isa>(from, 0, 1, format.type, count, to.addends[0]);
    from += plane_bytes;
  }
  for (int span = 0; format.extra == Extra::kFloatZero && span < format.spans(); ++span) {
    for (int row = 0; row < kSlabRows; ++row) to.addends[span][row] *= -to.scales[span][row];
  }
  to.common_zero = format.common_zero;
  for (int i = 0; format.has_zeros && i < count; i += kLanes) {
    const Ints zeros = std::is_same_v<Type, Int4>
                           ? repeated<Isa>(load_vector<int32_t>(from + i / 2)) >> Ints{0, 4, 8, 12, 16, 20, 24, 28} & 15
                           : load_lanes<uint8_t>(from + i);
    std::memcpy(&to.zeros[i / kSlabRows][i % kSlabRows], &zeros, sizeof zeros);
  }
}

// For any other encoding.
template <PackedType Type>
void load_pair_params(const ScaleFormat& format, const uint8_t* slab, SlabParams& to) {
  constexpr int kSpans = kSlabColumns / Type::kFinestSpan;
  for (int row = 0; row < kSlabRows; row += 2) {
    // All are read before any is stored, so that what the spans share is worked out once.
    SpanParams own[kSpans][2];
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kSpans; ++i) {
      if (HasFixedScales<Type> || i / 2 < format.spans())
        own[i / 2][i % 2] = Type::params(format, slab, i / 2, (row & -2) + i % 2);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kSpans; ++i) {
      const SpanParams& params = own[i / 2][i % 2];
      to.scales[i / 2][row + i % 2] = params.scale;
      if (format.extra != Extra::kNone) to.addends[i / 2][row + i % 2] = format.addend(params);
      if (format.has_zeros) to.zeros[i / 2][row + i % 2] = params.zero;
    }
    to.common_zero = own[0][0].zero;
  }
}

template <PackedType Type, typename Isa>
void load_params(const ScaleFormat& format, const uint8_t* slab, SlabParams& to) {
  if constexpr (HasFixedScales<Type>) {
    ScaleFormat known = Type::kFormat;
    known.pair_shift = format.pair_shift;
    load_pair_params<Type>(known, slab, to);
  } else if (std::is_same_v<Type, Int4> || (!format.by_rows && format.pair_shift == 0)) {
    load_float_params<Type, Isa>(format, slab, to);
  } else {
    Baseline::run([&] { load_pair_params<Type>(format, slab, to); });
  }
}

// The span that has one of a slab's eight steps.
inline int span_of(const ScaleFormat& format, int step) { return step * kStepColumns >> __builtin_ctz(format.span); }

// While some rows of a slab are decoded, as large a share of a later one is fetched.
inline void prefetch_share(const uint8_t* slab, int slab_bytes, Range rows) {
  const int row_bytes = quotient(slab_bytes, kSlabRows);
  for (int offset = rows.first * row_bytes; offset < (rows.first + rows.count) * row_bytes; offset += kCacheLine)
    __builtin_prefetch(slab + offset);
}

}  // namespace tw::cpu
