// Mode a8's rounding of a weight row to INT8, the same on every plugin. docs/a8.md spells it out.
#pragma once

#include <cmath>

#include "common/weight_types/weight_layout.h"

namespace tw {

inline constexpr int kMaxInt8K = 1 << 17;  // So many products of 127 and 128 fit in INT32.
// In steps. A larger Ortho entry is not rounded to the grid, but added apart.
inline constexpr float kLargestInt8Patch = 63;

// A span's weights in sixteenths of a step: `code` x `slope` + `intercept`, rounded down to whole steps.
struct Int8Span {
  int slope = 0;
  int intercept = 0;

  [[nodiscard]] TW_HOST_DEVICE int at(int code) const { return (code * slope + intercept) >> 4; }
};

TW_HOST_DEVICE int floor_to_int(float value) {
#ifdef __CUDA_ARCH__
  return __float2int_rd(value);
#else
  return static_cast<int>(std::floor(value));
#endif
}

struct Int8Grid {
  // The range's steps leave room for the roundings of a slope, a weight and an entry.
  static constexpr float kSteps = 125.5F;

  float step = 0;
  float sixteenths = 0;  // Of a step, in a weight of 1.

  Int8Grid() = default;
  // `correction` bounds the row's Ortho entries, times alpha. It may double the range at most.
  TW_HOST_DEVICE Int8Grid(float bound, float correction) {
    const float range = fmaxf(bound + fminf(correction, bound), 0x1p-100F);
    step = bound == 0 ? 0 : range * (1 / kSteps);
    sixteenths = 16 * kSteps / range;
  }

  // It is odd, so that few weights lie halfway between two steps.
  [[nodiscard]] TW_HOST_DEVICE int slope(float scale) const { return floor_to_int(scale * sixteenths) | 1; }

  // Those round up in some spans and down in others: activations of one sign would add up any bias.
  TW_HOST_DEVICE static int half_step(int slope) { return 7 + (slope >> 1 & 1); }

  // With an addend, the line is anchored at the middle code, where the slope's rounding matters least.
  [[nodiscard]] TW_HOST_DEVICE Int8Span span(float scale, int zero, float addend) const {
    const int own = slope(scale);
    if (addend == 0) return {own, half_step(own) - zero * own};
    return {own, 8 + floor_to_int(fmaf(static_cast<float>(8 - zero), scale, addend) * sixteenths) - 8 * own};
  }

  // For eight-bit codes in groups: a weight is `code - zero` times this, rounded to nearest even. It is an FP16 value.
  [[nodiscard]] TW_HOST_DEVICE float byte_slope(float scale) const {
    return round_to(scale * sixteenths * 0.0625F, ValueType::kF16);
  }

  // What turns an Ortho entry into steps.
  [[nodiscard]] TW_HOST_DEVICE float patch_factor(float alpha) const { return alpha * (sixteenths * 0.0625F); }
};

}  // namespace tw
