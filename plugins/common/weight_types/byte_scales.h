// The one-byte float scales of the FP4 types, as [pair of rows][span][row].
#pragma once

#include "common/util/float8.h"
#include "common/weight_types/slab.h"

namespace tw {

template <int kSpan>
struct ByteScales {
  static constexpr int kFinestSpan = kSpan;
  static constexpr bool kIsShifted = false;
  static constexpr ScaleFormat kFormat{.span = kSpan, .type = ValueType::kF32};

 protected:
  static constexpr int kScaleBytes = kSlabRows * kSlabColumns / kSpan;

  TW_HOST_DEVICE static int offset(int span, int row) {
    return ((row >> 1) * (kSlabColumns / kSpan) + span) * 2 + (row & 1);
  }
  TW_HOST_DEVICE static uint32_t both_bytes(const uint8_t* params, int span, int pair) {
    return *reinterpret_cast<const uint16_t*>(params + offset(span, 2 * pair));
  }
};

// MXFP4's: 2^(byte - 127).
struct E8m0Scales : ByteScales<32> {
  using Stored = uint8_t;

  TW_HOST_DEVICE static int param_bytes(const ScaleFormat& /*format*/) { return kScaleBytes; }
  TW_HOST_DEVICE static SpanParams decoded(uint32_t byte) {
    return {bits_as<float>(byte == 0 ? 1U << 22 : byte << 23)};
  }

  TW_HOST_DEVICE static PairParams pair_params(const ScaleFormat& /*format*/, const uint8_t* params, int span,
                                               int pair) {
    const uint32_t bytes = both_bytes(params, span, pair);
    return {{decoded(bytes & 0xFF), decoded(bytes >> 8)}};
  }

  static void pack(const ScaleFormat& /*format*/, Stored own, int span, int row, uint8_t* params) {
    params[offset(span, row)] = own;
  }
};

// NVFP4's, with a global scale for each source. Those follow the bytes, for each row or for each band's two kinds of
// row.
struct E4m3Scales : ByteScales<16> {
  // Some checkpoints divide by theirs. Kernels always multiply, so only the exact weights need the divisor.
  struct Global {
    float factor;
    float divisor;  // Or 0.
  };
  struct Stored {
    uint8_t byte;
    Global global;
  };

  TW_HOST_DEVICE static int param_bytes(const ScaleFormat& format) {
    return kScaleBytes + (kSlabRows >> format.pair_shift) * static_cast<int>(sizeof(Global));
  }

  static SpanParams decoded(const Stored& own) { return with_global(from_float8(own.byte, Float8::kE4m3), own.global); }

  TW_HOST_DEVICE static PairParams pair_params(const ScaleFormat& format, const uint8_t* params, int span, int pair) {
    const uint32_t halves = f16_pair_from_float8(both_bytes(params, span, pair), Float8::kE4m3);
    const Global* globals = reinterpret_cast<const Global*>(params + kScaleBytes) + (pair >> format.pair_shift) * 2;
    return {{with_global(from_f16(halves), globals[0]), with_global(from_f16(halves >> 16), globals[1])}};
  }

  static void pack(const ScaleFormat& format, const Stored& own, int span, int row, uint8_t* params) {
    params[offset(span, row)] = own.byte;
    reinterpret_cast<Global*>(params + kScaleBytes)[(row / 2 >> format.pair_shift) * 2 + row % 2] = own.global;
  }

 private:
  TW_HOST_DEVICE static SpanParams with_global(float scale, const Global& global) {
    return {scale * global.factor, 0, 0, global.divisor != 0 ? scale / global.divisor : scale * global.factor};
  }
};

}  // namespace tw
