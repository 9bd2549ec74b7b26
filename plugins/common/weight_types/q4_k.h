// GGUF's Q4_K. A block of 256 columns has two FP16 units, and each span of 32 has a six-bit multiple of either:
//
//   weight = code x (scale unit x scale multiple) - minimum unit x minimum multiple
//
// A slab is half a block, so it repeats the units: 4.625 bits a weight, where the file has 4.5. After its codes come
// the units as [pair of rows][scale, minimum][row of the pair]. Then come each pair's 24 bits of multiples as
// [pair][span], in a plane of their low 16 bits and a plane of their high 8. That is the order of a warp's lanes.
#pragma once

#include "common/weight_types/nibbles.h"

namespace tw {

struct Q4K : Nibbles {
  static constexpr const char* kName = "q4_k";
  static constexpr bool kTakesOrtho = false;
  static constexpr bool kHasModeA8 = false;
  static constexpr double kDecodeCost = 1.3;

  static constexpr int kSpan = 32;
  static constexpr int kSpans = kSlabColumns / kSpan;
  static constexpr int kUnitsOffset = kCodeBytes;
  static constexpr int kLowOffset = kUnitsOffset + kSlabRows * 4;
  static constexpr int kHighOffset = kLowOffset + kSlabRows / 2 * kSpans * 2;
  // A unit times a multiple needs 17 bits.
  static constexpr ScaleFormat kFormat{.span = kSpan, .type = ValueType::kF32, .extra = Extra::kOffset};

  // One row's parameters of one span, as they are stored.
  struct Stored {
    uint16_t scale_unit;
    uint16_t minimum_unit;
    uint32_t multiples;  // The scale's in bits 0 to 5, the minimum's in bits 6 to 11. Higher bits are ignored.

    [[nodiscard]] TW_HOST_DEVICE SpanParams decoded() const {
      return {from_f16(scale_unit) * static_cast<float>(multiples & 63), 0,
              -from_f16(minimum_unit) * static_cast<float>(multiples >> 6 & 63)};
    }
  };

  TW_HOST_DEVICE static int slab_bytes(const ScaleFormat& /*format*/) { return kHighOffset + kSlabRows / 2 * kSpans; }

  // Of both rows of a pair.
  TW_HOST_DEVICE static uint32_t multiples(const uint8_t* slab, int pair, int span) {
    const int index = pair * kSpans + span;
    return reinterpret_cast<const uint16_t*>(slab + kLowOffset)[index] | slab[kHighOffset + index] << 16;
  }

  TW_HOST_DEVICE static SpanParams params(const ScaleFormat& /*format*/, const uint8_t* slab, int span, int row) {
    const uint16_t* units = reinterpret_cast<const uint16_t*>(slab + kUnitsOffset) + row / 2 * 4 + row % 2;
    return Stored{units[0], units[2], multiples(slab, row / 2, span) >> (row % 2 * 12)}.decoded();
  }

  // Into a slab whose parameters were zeroed.
  static void pack_params(const Stored& stored, int span, int row, uint8_t* slab) {
    uint16_t* units = reinterpret_cast<uint16_t*>(slab + kUnitsOffset) + row / 2 * 4 + row % 2;
    units[0] = stored.scale_unit;
    units[2] = stored.minimum_unit;
    const uint32_t bits = stored.multiples << (row % 2 * 12);
    const int index = row / 2 * kSpans + span;
    reinterpret_cast<uint16_t*>(slab + kLowOffset)[index] |= static_cast<uint16_t>(bits);
    slab[kHighOffset + index] |= static_cast<uint8_t>(bits >> 16);
  }

  // A 16-bit kernel rounds the scale and the weight of this code, and counts steps from there. Counted from code 0,
  // both roundings would cost most weights several times as much.
  static constexpr int kMiddleCode = 8;
  TW_HOST_DEVICE static float middle(const SpanParams& p) { return fmaf(kMiddleCode, p.scale, p.extra); }

  TW_HOST_DEVICE static float rounded(const ScaleFormat& /*format*/, int code, const SpanParams& p, float factor,
                                      ValueType type) {
    if (type == ValueType::kF32) return fmaf(static_cast<float>(code), p.scale, p.extra) * factor;
    const auto steps = static_cast<float>(code - kMiddleCode);
    return round_to(fmaf(steps, round_to(p.scale * factor, type), round_to(middle(p) * factor, type)), type);
  }
};

}  // namespace tw
