// The activations: one functor, with its derivative, and one row of a `visit_*_activation` each.
#pragma once

#include <tilewright/tilewright.h>

#include <cmath>
#include <numbers>

#include "common/util/portable.h"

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

// The derivative of v x sigmoid(u), from the `exponent` that stands for u, and v times u's derivative.
TW_HOST_DEVICE float times_sigmoid_slope(float exponent, float inner) {
  const float sigmoid = times_sigmoid(1.0F, exponent);
  const float bell = sigmoid * times_sigmoid(1.0F, -exponent);
  return bell == 0.0F ? sigmoid : multiply_add(inner, bell, sigmoid);  // There `inner` may be infinite.
}

struct Identity {
  TW_HOST_DEVICE float operator()(float v) const { return v; }
  TW_HOST_DEVICE static float derivative(float /*v*/) { return 1.0F; }
};

struct Relu {
  TW_HOST_DEVICE float operator()(float v) const { return v < 0.0F ? 0.0F : v; }
  TW_HOST_DEVICE static float derivative(float v) { return v <= 0.0F ? 0.0F : 1.0F; }
};

struct LeakyRelu {
  float slope;
  TW_HOST_DEVICE float operator()(float v) const { return v < 0.0F ? slope * v : v; }
  [[nodiscard]] TW_HOST_DEVICE float derivative(float v) const { return v <= 0.0F ? slope : 1.0F; }
};

struct Gelu {
  TW_HOST_DEVICE float operator()(float v) const { return 0.5F * v * (1.0F + erff(v * 0.70710678F)); }
  TW_HOST_DEVICE static float derivative(float v) {
    return multiply_add(v * 0.39894228F, exp2f(v * v * (-0.5F * kLog2E)), 0.5F * (1.0F + erff(v * 0.70710678F)));
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) x (v + 0.044715 v^3).
struct GeluTanh {
  static constexpr float kLinear = 1.59576912F;
  static constexpr float kCubic = 0.07135482F;

  TW_HOST_DEVICE static float exponent(float v) { return v * multiply_add(v * v, -kCubic * kLog2E, -kLinear * kLog2E); }
  TW_HOST_DEVICE float operator()(float v) const { return times_sigmoid(v, exponent(v)); }
  TW_HOST_DEVICE static float derivative(float v) {
    return times_sigmoid_slope(exponent(v), v * multiply_add(v * v, 3 * kCubic, kLinear));
  }
};

struct Silu {
  TW_HOST_DEVICE float operator()(float v) const { return times_sigmoid(v, v * -kLog2E); }
  TW_HOST_DEVICE static float derivative(float v) { return times_sigmoid_slope(v * -kLog2E, v); }
};

struct Sigmoid {
  TW_HOST_DEVICE float operator()(float v) const { return times_sigmoid(1.0F, v * -kLog2E); }
  [[nodiscard]] TW_HOST_DEVICE float derivative(float v) const { return (*this)(v) * (*this)(-v); }
};

struct ReluSquared {
  TW_HOST_DEVICE float operator()(float v) const { return v < 0.0F ? 0.0F : v * v; }
  TW_HOST_DEVICE static float derivative(float v) { return v < 0.0F ? 0.0F : 2 * v; }
};

struct TanhCap {
  float cap;

  [[nodiscard]] TW_HOST_DEVICE float over_cap(float v) const {
#ifdef __CUDA_ARCH__
    return __fdividef(v, cap);  // An exact division would bring a subroutine into every GEMM kernel.
#else
    return v / cap;
#endif
  }
  TW_HOST_DEVICE float operator()(float v) const { return cap * tanhf(over_cap(v)); }
  [[nodiscard]] TW_HOST_DEVICE float derivative(float v) const { return 4 * Sigmoid{}.derivative(2 * over_cap(v)); }
};

// The GEMMs' quick output paths have only the common activations, since each is unrolled there many times.
TW_HOST_DEVICE constexpr bool is_common_activation(int activation) { return activation <= TW_ACTIVATION_SILU; }

// Calls `visit` with the functor of a TW_ACTIVATION_*; false if there is none. `parameter` is its slope or cap.
template <typename Visit>
TW_HOST_DEVICE bool visit_common_activation(int activation, float parameter, const Visit& visit) {
  switch (activation) {
    case TW_ACTIVATION_NONE: visit(Identity{}); return true;
    case TW_ACTIVATION_RELU: visit(Relu{}); return true;
    case TW_ACTIVATION_LEAKY_RELU: visit(LeakyRelu{parameter}); return true;
    case TW_ACTIVATION_GELU: visit(Gelu{}); return true;
    case TW_ACTIVATION_GELU_TANH: visit(GeluTanh{}); return true;
    case TW_ACTIVATION_SILU: visit(Silu{}); return true;
    default: return false;
  }
}

template <typename Visit>
TW_HOST_DEVICE bool visit_rare_activation(int activation, float parameter, const Visit& visit) {
  switch (activation) {
    case TW_ACTIVATION_SIGMOID: visit(Sigmoid{}); return true;
    case TW_ACTIVATION_RELU_SQUARED: visit(ReluSquared{}); return true;
    case TW_ACTIVATION_TANH_CAP: visit(TanhCap{parameter}); return true;
    default: return false;
  }
}

template <typename Visit>
TW_HOST_DEVICE bool visit_activation(int activation, float parameter, const Visit& visit) {
  return visit_common_activation(activation, parameter, visit) || visit_rare_activation(activation, parameter, visit);
}

}  // namespace tw
