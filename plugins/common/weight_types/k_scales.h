// The scales of GGUF's K-quants. A block of 256 columns has one or two FP16 units, and each span a small multiple of
// them:
//
//   weight = (level - zero) x (scale unit x scale multiple) - minimum unit x minimum multiple
//
// A slab is half a block, so it repeats the units. They come first, and the multiples follow as [pair of rows][span],
// which is the order of a warp's lanes.
#pragma once

#include "common/weight_types/slab.h"

namespace tw {

// One row's parameters of one span, as they are stored.
struct KParams {
  uint16_t scale_unit = 0;
  int scale = 0;
  uint16_t minimum_unit = 0;
  int minimum = 0;
};

// With minimums, and multiples of `kBits`. The units are [pair][scale, minimum][row]. A pair's four multiples lie in a
// plane of their low 16 bits and, if there are more, a plane of their high 8.
template <int kSpan, int kBits>
struct KScalesAndMinimums {
  using Stored = KParams;
  static constexpr int kFinestSpan = kSpan;
  static constexpr bool kIsShifted = true;
  // A unit times a multiple needs more bits than FP16 has.
  static constexpr ScaleFormat kFormat{.span = kSpan, .type = ValueType::kF32, .extra = Extra::kOffset};

  TW_HOST_DEVICE static int param_bytes(const ScaleFormat& /*format*/) {
    return kLowOffset + kSlabRows * kSpans * kBits / 4;
  }

  TW_HOST_DEVICE static SpanParams decoded(const Stored& own) {
    return {from_f16(own.scale_unit) * static_cast<float>(own.scale), 0,
            -from_f16(own.minimum_unit) * static_cast<float>(own.minimum)};
  }

  TW_HOST_DEVICE static PairParams pair_params(const ScaleFormat& /*format*/, const uint8_t* params, int span,
                                               int pair) {
    const Units units = reinterpret_cast<const Units*>(params)[pair];
    const int index = pair * kSpans + span;
    const int bits = reinterpret_cast<const uint16_t*>(params + kLowOffset)[index] |
                     (kBits > 4 ? params[kHighOffset + index] << 16 : 0);
    const auto of_row = [&](int row) {
      constexpr int kMask = (1 << kBits) - 1;
      return decoded({units.scales[row], bits >> (2 * row * kBits) & kMask, units.minimums[row],
                      bits >> ((2 * row + 1) * kBits) & kMask});
    };
    return {{of_row(0), of_row(1)}};
  }

  // Into parameters that were zeroed.
  static void pack(const ScaleFormat& /*format*/, const Stored& own, int span, int row, uint8_t* params) {
    Units& units = reinterpret_cast<Units*>(params)[row / 2];
    units.scales[row % 2] = own.scale_unit;
    units.minimums[row % 2] = own.minimum_unit;
    const int bits = (own.scale | own.minimum << kBits) << (row % 2 * 2 * kBits);
    const int index = row / 2 * kSpans + span;
    reinterpret_cast<uint16_t*>(params + kLowOffset)[index] |= static_cast<uint16_t>(bits);
    if (kBits > 4) params[kHighOffset + index] |= static_cast<uint8_t>(bits >> 16);
  }

 private:
  struct alignas(8) Units {
    uint16_t scales[2];
    uint16_t minimums[2];
  };
  static constexpr int kSpans = kSlabColumns / kSpan;
  static constexpr int kLowOffset = kSlabPairs * sizeof(Units);
  static constexpr int kHighOffset = kLowOffset + kSlabPairs * kSpans * 2;
};

// Without minimums: a unit for each row, and a signed byte for each span of a row.
template <int kSpan, int kZero>
struct KScales {
  using Stored = KParams;
  static constexpr int kFinestSpan = kSpan;
  static constexpr bool kIsShifted = false;
  static constexpr ScaleFormat kFormat{.span = kSpan, .type = ValueType::kF32};

  TW_HOST_DEVICE static int param_bytes(const ScaleFormat& /*format*/) { return kSlabRows * (2 + kSpans); }

  TW_HOST_DEVICE static SpanParams decoded(const Stored& own) {
    return {from_f16(own.scale_unit) * static_cast<float>(own.scale), kZero};
  }

  TW_HOST_DEVICE static PairParams pair_params(const ScaleFormat& /*format*/, const uint8_t* params, int span,
                                               int pair) {
    const uint32_t units = reinterpret_cast<const uint32_t*>(params)[pair];
    const auto* multiples = reinterpret_cast<const int8_t*>(params + offset(span, 2 * pair));
    return {{decoded({static_cast<uint16_t>(units), multiples[0]}),
             decoded({static_cast<uint16_t>(units >> 16), multiples[1]})}};
  }

  static void pack(const ScaleFormat& /*format*/, const Stored& own, int span, int row, uint8_t* params) {
    reinterpret_cast<uint16_t*>(params)[row] = own.scale_unit;
    params[offset(span, row)] = static_cast<uint8_t>(own.scale);
  }

 private:
  static constexpr int kSpans = kSlabColumns / kSpan;

  TW_HOST_DEVICE static int offset(int span, int row) {
    return 2 * kSlabRows + ((row >> 1) * kSpans + span) * 2 + (row & 1);
  }
};

}  // namespace tw
