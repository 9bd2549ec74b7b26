// The two FP8 types of a KV cache.
#pragma once

#include "common/value_types.h"

namespace tw {

enum class Float8 : uint8_t { kE4m3, kE5m2 };

// Rounds to nearest even, and saturates at the largest finite value. Every NaN gives 0x7F.
template <Float8 kKind>
TW_HOST_DEVICE uint8_t to_float8(float value) {
  constexpr bool kE4m3 = kKind == Float8::kE4m3;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pair = 0;
  if constexpr (kE4m3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  }
  return static_cast<uint8_t>(pair);
#else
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
#endif
}

}  // namespace tw
