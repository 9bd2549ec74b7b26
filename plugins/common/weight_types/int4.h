// INT4 with a float scale for each span: GPTQ, AWQ, compressed-tensors, ONNX, and GGUF's Q4_0 and Q4_1.
//
// After a slab's codes come its scales as [span][row]. Then, if the weight has them, come its extras in the same order,
// and its integer zeros as [span][pair of rows], a nibble each.
#pragma once

#include "common/weight_types/levels.h"
#include "common/weight_types/nibbles.h"

namespace tw {

struct Int4 : Nibbles, Integers<4> {
  static constexpr const char* kName = "int4";
  static constexpr bool kTakesOrtho = true;
  static constexpr bool kHasModeA8 = true;
  static constexpr bool kHasModeFp8 = false;
  static constexpr bool kHasRowScales = false;
  static constexpr double kDecodeCost = 1;
  static constexpr int kFinestSpan = kStepColumns;

  TW_HOST_DEVICE static int plane_bytes(const ScaleFormat& format) {
    return kSlabColumns / format.span * kSlabRows * size_of_float(format.type);
  }
  TW_HOST_DEVICE static int extras_offset(const ScaleFormat& format) { return kCodeBytes + plane_bytes(format); }
  TW_HOST_DEVICE static int zeros_offset(const ScaleFormat& format) {
    return extras_offset(format) + (format.extra == Extra::kNone ? 0 : plane_bytes(format));
  }
  TW_HOST_DEVICE static int slab_bytes(const ScaleFormat& format) {
    return zeros_offset(format) + (format.has_zeros ? kSlabColumns / format.span * kSlabRows / 2 : 0);
  }

  TW_HOST_DEVICE static SpanParams params(const ScaleFormat& format, const uint8_t* slab, int span, int row) {
    const int index = span * kSlabRows + row;
    SpanParams result;
    result.scale = load_float(slab + kCodeBytes, index, format.type);
    result.zero =
        format.has_zeros ? (slab[zeros_offset(format) + index / 2] >> (row % 2 * 4)) & 15 : format.common_zero;
    if (format.extra != Extra::kNone) result.extra = load_float(slab + extras_offset(format), index, format.type);
    return result;
  }

  // Into a slab whose parameters were zeroed.
  static void pack_params(const ScaleFormat& format, const SpanParams& params, int span, int row, uint8_t* slab) {
    const int index = span * kSlabRows + row;
    store_float(slab + kCodeBytes, index, format.type, params.scale);
    if (format.extra != Extra::kNone) store_float(slab + extras_offset(format), index, format.type, params.extra);
    if (format.has_zeros) slab[zeros_offset(format) + index / 2] |= static_cast<uint8_t>(params.zero << (row % 2 * 4));
  }

  TW_HOST_DEVICE static float exact(const ScaleFormat& format, int code, const SpanParams& p) {
    if (format.extra != Extra::kFloatZero) return format.weight(level(code), p);
    return (static_cast<float>(code - p.zero) - p.extra) * p.scale;
  }

  // Its decoders round each weight once.
  TW_HOST_DEVICE static float rounded(const ScaleFormat& format, int code, const SpanParams& params, float factor,
                                      ValueType type) {
    return round_to(format.weight(level(code), params) * factor, type);
  }
};

}  // namespace tw
