// Parameters that are plain floats, for types whose checkpoints choose their groups. They are the scales as
// [span][row], then the offsets in the same order, if the weight has any, and then a byte for each zero, if they
// differ.
#pragma once

#include "common/weight_types/slab.h"

namespace tw {

// Each encoding of scales has these members. Its functions take the start of a slab's parameters.
template <int kFinest, bool kHasZeros = false, bool kHasOffsets = false>
struct FloatScales {
  static constexpr int kFinestSpan = kFinest;
  static constexpr bool kIsShifted = kHasZeros;  // Whether the middle level may stand for something other than 0.

  TW_HOST_DEVICE static int param_bytes(const ScaleFormat& format) {
    return zeros_offset(format) + (format.has_zeros ? format.spans() * kSlabRows : 0);
  }

  // Without a branch, since it is in a kernel's main loop: what a weight lacks is read from its scales, and ignored.
  TW_HOST_DEVICE static PairParams pair_params(const ScaleFormat& format, const uint8_t* params, int span, int pair) {
    const uint8_t* own = params + index_of(format, span, 2 * pair) * size_of_float(format.type);
    const bool has_extras = format.extra != Extra::kNone;
    const uint32_t zeros = *reinterpret_cast<const uint16_t*>(
        format.has_zeros ? params + zeros_offset(format) + span * kSlabRows + 2 * pair : own);
    PairParams both;
    TW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float extra = load_of_pair(own + (has_extras ? plane_bytes(format) : 0), row, format.type);
      both.rows[row].scale = load_of_pair(own, row, format.type);
      if (kIsShifted)
        both.rows[row].zero = format.has_zeros ? static_cast<int>(zeros >> (8 * row) & 0xFF) : format.common_zero;
      if (kHasOffsets && has_extras) both.rows[row].extra = extra;
    }
    return both;
  }

  static void pack(const ScaleFormat& format, const SpanParams& own, int span, int row, uint8_t* params) {
    store_float(params, index_of(format, span, row), format.type, own.scale);
    if (format.extra != Extra::kNone)
      store_float(params + plane_bytes(format), index_of(format, span, row), format.type, own.extra);
    if (format.has_zeros) params[zeros_offset(format) + span * kSlabRows + row] = static_cast<uint8_t>(own.zero);
  }

 private:
  TW_HOST_DEVICE static float load_of_pair(const uint8_t* pair, int row, ValueType type) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(pair)[type == ValueType::kF32 ? row : 0];
    const uint32_t wide =
        row == 0 ? word << (type == ValueType::kF32 ? 0 : 16) : word & (type == ValueType::kF32 ? ~0U : 0xFFFF0000);
    const float half = from_f16(word >> (16 * row));
    return type == ValueType::kF16 ? half : bits_as<float>(wide);
  }
  TW_HOST_DEVICE static int plane_bytes(const ScaleFormat& format) {
    return (format.spans() * kSlabRows >> format.pair_shift) * size_of_float(format.type);
  }
  TW_HOST_DEVICE static int index_of(const ScaleFormat& format, int span, int row) {
    return ((span * kSlabPairs + (row >> 1)) >> format.pair_shift) * 2 + (row & 1);
  }
  TW_HOST_DEVICE static int zeros_offset(const ScaleFormat& format) {
    return plane_bytes(format) * (format.extra == Extra::kNone ? 1 : 2);
  }
};

}  // namespace tw
