// The two FP8 types. A KV cache may have either; weights and activations are E4M3.
#pragma once

#include "common/util/value_types.h"

#ifdef __CUDACC__
#include "common/util/target.h"
#endif

namespace tw {

enum class Float8 : uint8_t { kE4m3, kE5m2 };

// Rounds to nearest even, and saturates at the largest finite value. Every NaN gives 0x7F.
template <Float8 kKind>
TW_HOST_DEVICE uint8_t to_float8(float value) {
  constexpr bool kE4m3 = kKind == Float8::kE4m3;
#ifdef __CUDA_ARCH__
  if constexpr (kHas<Feature::kFloat8Conversion>) {
    uint16_t pair = 0;
    if constexpr (kE4m3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    }
    return static_cast<uint8_t>(pair);
  }
#endif
  constexpr int kDropped = kE4m3 ? 20 : 21;        // Bits of FP32's mantissa.
  constexpr uint32_t kRebias = kE4m3 ? 120 : 112;  // From its exponent to FP32's.
  constexpr float kLargest = kE4m3 ? 448 : 57344;
  constexpr float kSubnormalGrid = kE4m3 ? 0x1p14F : 0x1p7F;  // Its last bit is worth the least subnormal.
  const auto bits = bits_as<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7F;
  const uint32_t magnitude = min_of(bits & 0x7FFFFFFF, bits_as<uint32_t>(float{kLargest}));
  const uint32_t result =
      magnitude < (kRebias + 1) << 23
          ? bits_as<uint32_t>(bits_as<float>(magnitude) + kSubnormalGrid) & 0xFF
          : (magnitude - (kRebias << 23) + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  return static_cast<uint8_t>((bits >> 24 & 0x80) | result);
}

TW_HOST_DEVICE float from_float8(uint8_t bits, Float8 kind) {
  if (kind == Float8::kE5m2) return from_f16(bits << 8);
  // Its fields, moved into FP16's, are 2^8 too small.
  return from_f16((bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
}

// The two bytes in one half of a word, as FP16.
TW_HOST_DEVICE uint32_t f16_pair_from_float8(uint32_t word, Float8 kind, int half = 0) {
  const uint32_t bytes = word >> (16 * half);
  const uint32_t spread = (bytes & 0xFF) << 8 | (bytes & 0xFF00) << 16;
  if (kind == Float8::kE5m2) return spread;
#ifdef __CUDA_ARCH__
  if constexpr (kHas<Feature::kFloat8Conversion>) {
    // Taken apart like this, the high half costs no shift.
    uint16_t halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
    uint32_t pair = 0;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[half]));
    return pair;
  }
  const uint32_t magnitudes = spread >> 1 & 0x3F803F80;
  const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;  // That bit makes the exponent all ones.
  const uint32_t small = (spread & 0x80008000) | magnitudes | nans;
  return bits_as<uint32_t>(__hmul2(bits_as<__half2>(small), bits_as<__half2>(0x5C005C00U)));
#else
  return pack_pair<ValueType::kF16>(from_float8(bytes & 0xFF, kind), from_float8(bytes >> 8 & 0xFF, kind));
#endif
}

}  // namespace tw
