// What a code stands for, before its zero and its scale are applied.
#pragma once

#include "common/util/float8.h"

namespace tw {

// Each has `level(code)` and the largest magnitude of one. A 16-bit kernel counts steps from `kMiddleLevel`.
template <int kBits>
struct Integers {
  static constexpr float kLargestLevel = (1 << kBits) - 1;
  static constexpr int kMiddleLevel = 1 << (kBits - 1);

  TW_HOST_DEVICE static float level(int code) { return static_cast<float>(code); }
};

// FP4: a sign, two bits of exponent and one of mantissa.
struct E2m1Levels {
  static constexpr float kLargestLevel = 6;
  static constexpr int kMiddleLevel = 0;

  // Its fields, moved into FP16's, are 2^14 too small.
  TW_HOST_DEVICE static float level(int code) { return from_f16((code & 8) << 12 | (code & 7) << 9) * 0x1p14F; }
};

// FP8. Import refuses its NaNs.
struct E4m3Levels {
  static constexpr float kLargestLevel = 448;
  static constexpr int kMiddleLevel = 0;

  TW_HOST_DEVICE static float level(int code) { return from_float8(code, Float8::kE4m3); }
};

// GGUF's IQ4 types.
struct Iq4Levels {
  static constexpr float kLargestLevel = 127;
  static constexpr int kMiddleLevel = 0;

  TW_HOST_DEVICE static constexpr float level(int code) {
    constexpr float kTable[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return kTable[code];
  }
};

// bitsandbytes' NormalFloat: quantiles of a normal distribution.
struct Nf4Levels {
  static constexpr float kLargestLevel = 1;
  static constexpr int kMiddleLevel = 0;

  TW_HOST_DEVICE static constexpr float level(int code) {
    constexpr float kTable[] = {-1,
                                -0.6961928010F,
                                -0.5250730515F,
                                -0.3949174881F,
                                -0.2844413817F,
                                -0.1847734302F,
                                -0.09105003625F,
                                0,
                                0.07958029956F,
                                0.1609302014F,
                                0.2461123019F,
                                0.3379152417F,
                                0.4407098293F,
                                0.5626170039F,
                                0.7229568362F,
                                1};
    return kTable[code];
  }
};

}  // namespace tw
