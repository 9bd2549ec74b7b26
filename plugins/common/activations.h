// The activations: one functor and one row of `visit_activation` each.
#pragma once

#include <tilewright/tilewright.h>

#include <cmath>
#include <numbers>

#include "common/portable.h"

namespace tw {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// value / (1 + 2^exponent). The GPU's fast forms are good to about 1e-6, where its tanh instruction gives 5e-4.
TW_HOST_DEVICE float times_sigmoid(float value, float exponent) {
#ifdef __CUDA_ARCH__
  // The intrinsics take twice the instructions, for subnormals that would vanish beside the 1.
  float inverse = 0;
  asm("{ .reg .f32 t; ex2.approx.ftz.f32 t, %1; add.f32 t, t, 1.0; rcp.approx.ftz.f32 %0, t; }"
      : "=f"(inverse)
      : "f"(exponent));
  return value * inverse;
#else
  return value / (1.0F + std::exp2(exponent));
#endif
}

struct Identity {
  TW_HOST_DEVICE float operator()(float v) const { return v; }
};

struct Relu {
  TW_HOST_DEVICE float operator()(float v) const { return v < 0.0F ? 0.0F : v; }
};

struct LeakyRelu {
  float slope;
  TW_HOST_DEVICE float operator()(float v) const { return v < 0.0F ? slope * v : v; }
};

struct Gelu {
  TW_HOST_DEVICE float operator()(float v) const { return 0.5F * v * (1.0F + erff(v * 0.70710678F)); }
};

struct GeluTanh {
  // (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) x (v + 0.044715 v^3).
  TW_HOST_DEVICE float operator()(float v) const {
    return times_sigmoid(v, v * multiply_add(v * v, -0.07135482F * kLog2E, -1.59576912F * kLog2E));
  }
};

struct Silu {
  TW_HOST_DEVICE float operator()(float v) const { return times_sigmoid(v, v * -kLog2E); }
};

// Calls `visit` with the functor of a TW_ACTIVATION_*; false if there is none.
template <typename Visit>
TW_HOST_DEVICE bool visit_activation(int activation, float slope, const Visit& visit) {
  switch (activation) {
    case TW_ACTIVATION_NONE: visit(Identity{}); return true;
    case TW_ACTIVATION_RELU: visit(Relu{}); return true;
    case TW_ACTIVATION_LEAKY_RELU: visit(LeakyRelu{slope}); return true;
    case TW_ACTIVATION_GELU: visit(Gelu{}); return true;
    case TW_ACTIVATION_GELU_TANH: visit(GeluTanh{}); return true;
    case TW_ACTIVATION_SILU: visit(Silu{}); return true;
    default: return false;
  }
}

}  // namespace tw
