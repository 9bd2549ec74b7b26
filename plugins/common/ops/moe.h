// The experts' products: the whole layer, and the grouped product alone.
#pragma once

#include "common/ops/activations.h"
#include "common/ops/route.h"
#include "common/weight_types/weight_layout.h"

namespace tw {

// Each expert lies as a tw_weight of one part does, with its own row bounds and, if the layout is `gathered`, its own
// column map.
struct Stack {
  WeightLayout layout;  // Its `bound` holds for every expert.
  const uint8_t* data = nullptr;
  int64_t stride = 0;  // In bytes, a multiple of 128.
  int32_t experts = 0;

  // If the layout is not dense.
  [[nodiscard]] TW_HOST_DEVICE const uint8_t* packed(int expert) const { return data + expert * stride; }
  // If it is: a batch for each expert, whose rows are the gate's and then the up projection's.
  [[nodiscard]] TW_HOST_DEVICE Matrix dense() const {
    return {const_cast<uint8_t*>(data), round_up(layout.k, kOctet), 1, element_of(layout.type), true, stride};
  }
  [[nodiscard]] TW_HOST_DEVICE int outputs() const { return layout.gated ? layout.n / 2 : layout.n; }
};

// What gpt-oss's clamped SwiGLU does to its gate.
struct SwigluGate {
  static constexpr float kSlope = 1.702F;

  TW_HOST_DEVICE float operator()(float v) const { return times_sigmoid(v, v * (-kSlope * kLog2E)); }
};

struct ExpertActivation {
  int32_t kind = TW_ACTIVATION_NONE;
  float leaky_slope = 0;
  float limit = INFINITY;

  // Calls `visit` with the functor for an ungated value, or for the gate.
  template <typename Visit>
  TW_HOST_DEVICE void with_functor(const Visit& visit) const {
    if (!visit_activation(kind, leaky_slope, visit)) visit(SwigluGate{});
  }

  // A gated output is the functor of the first, times the second. Comparisons keep a NaN, which fminf would turn into
  // the limit.
  [[nodiscard]] TW_HOST_DEVICE float gate(float value) const { return value > limit ? limit : value; }
  [[nodiscard]] TW_HOST_DEVICE float up(float value) const {
    return (fabsf(value) > limit ? copysignf(limit, value) : value) +
           (kind == TW_ACTIVATION_CLAMPED_SWIGLU ? 1.0F : 0.0F);
  }
};

// The header's product(row, e).
struct ExpertProduct {
  Stack stack;
  Matrix bias;  // [E, N], if it has data.
  ExpertActivation activation;

  // An output column's value. `sums` are those of its packed rows: the gate's and the up projection's, or else one.
  template <typename Functor>
  [[nodiscard]] TW_HOST_DEVICE float finish(const Functor& functor, int expert, int column, const float* sums) const {
    const float first = biased(sums[0], expert, column);
    if (!stack.layout.gated) return functor(first);
    return functor(activation.gate(first)) * activation.up(biased(sums[1], expert, stack.outputs() + column));
  }

 private:
  [[nodiscard]] TW_HOST_DEVICE float biased(float sum, int expert, int column) const {
    if (bias.data == nullptr) return sum;
    return sum + load_float(bias.data, expert * bias.row_stride + column * bias.column_stride, bias.type);
  }
};

// What both operations' plans are told.
struct ExpertOptions {
  int32_t experts = 0;
  int32_t max_m = 0;                        // Rows of x.
  ComputeType compute = ComputeType::kF32;  // A float type or, for INT4 weights, INT8.
  int32_t family = TW_FAMILY_DEFAULT;
  bool batch_invariant = false;
  const char* kernel = nullptr;  // Valid while planning.
};

struct MoeSpec {
  ExpertOptions options;
  WeightLayout up;
  WeightLayout down;
  int32_t top_k = 0;
  ValueType y_type = ValueType::kF32;  // And so of the header's z.

  // Of its h, before mode a8 quantizes that.
  [[nodiscard]] ValueType inner_type() const {
    return is_quantized(options.compute) ? ValueType::kBf16 : element_of(options.compute);
  }
};

// Of at least one token. Here and below, a stack has the planned shape and type, and at most its `planned_k` packed
// columns. Its scales' format may differ.
struct MoeCall {
  Matrix x;
  ExpertIds ids;
  Matrix weights;
  ExpertProduct up;
  ExpertProduct down;  // Without an activation.
  Matrix residual;     // If it has data. It may be y.
  Matrix y;
  Counter skipped;
  int32_t tokens = 0;
  int32_t top_k = 0;
  void* workspace = nullptr;  // Aligned to kWorkspaceAlignment.
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE bool is_expert(int64_t id) const { return id >= 0 && id < up.stack.experts; }
  [[nodiscard]] TW_HOST_DEVICE float weight(int64_t token, int choice) const {
    return load_float(weights.data, token * weights.row_stride + choice * weights.column_stride, weights.type);
  }
};

struct GroupedLinearSpec {
  ExpertOptions options;
  WeightLayout weight;
};

// Of at least one row.
struct GroupedLinearCall {
  Matrix x;
  Indices offsets;
  ExpertProduct product;
  Matrix y;
  int32_t rows = 0;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;

  // An offset within 0 to R. An expert's first row is the largest of these up to its own.
  [[nodiscard]] TW_HOST_DEVICE int offset(int index) const {
    const int64_t given = offsets.at(index);
    return given < 0 ? 0 : static_cast<int>(min_of<int64_t>(given, rows));
  }
};

}  // namespace tw
