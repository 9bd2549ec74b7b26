// What a grouped GEMM kernel is told beyond a linear layer's: where its tiles are listed, and what becomes of its sums.
#pragma once

#include "common/ops/moe.h"
#include "common/util/divisor.h"
#include "cuda/gemm/shared/tile_list.h"

namespace tw::gpu {

struct ExpertOutput {
  Matrix y;     // Sorted as x is.
  Matrix bias;  // As in ExpertProduct.
  ExpertActivation activation;
  int32_t columns = 0;  // Of y.
  bool gated = false;
  bool in_pairs = false;  // Whether two neighbouring outputs are one aligned word of y.
  // Whether they are, and are also either a bare product or one of the two kinds of SwiGLU.
  bool is_common = false;
  float gate_exponent = 0;  // Of that kind, for `times_sigmoid`.

  ExpertOutput(const ExpertProduct& product, const Matrix& to)
      : y(to),
        bias(product.bias),
        activation(product.activation),
        columns(product.stack.outputs()),
        gated(product.stack.layout.gated),
        in_pairs(to.vectorizable && size_of(to.type) == 2 && columns % 2 == 0) {
    const bool is_clamped = activation.kind == TW_ACTIVATION_CLAMPED_SWIGLU;
    is_common = in_pairs &&
                (gated ? is_clamped || activation.kind == TW_ACTIVATION_SILU : activation.kind == TW_ACTIVATION_NONE);
    gate_exponent = (is_clamped ? -SwigluGate::kSlope : -1) * kLog2E;
  }
};

// A single token's routes need no sorting. Its ids stand in for the list, and choice i has row i.
struct LoneToken {
  Indices ids;  // Without data if there are several tokens.
  int32_t choices = 0;
  int32_t experts = 0;
  bool reads_x = false;  // Whether all choices multiply the first row.

  [[nodiscard]] TW_HOST_DEVICE bool exists() const { return ids.data != nullptr; }

#ifdef __CUDACC__
  // Of a choice, or -1. A kernel may ask before its predecessor has ended, so L1 might still hold an earlier run's.
  [[nodiscard]] __device__ __forceinline__ int64_t id(int choice) const {
    if (choice >= choices) return -1;
    return ids.wide ? __ldcg(static_cast<const int64_t*>(ids.data) + choice * ids.stride)
                    : __ldcg(static_cast<const int32_t*>(ids.data) + choice * ids.stride);
  }
  [[nodiscard]] __device__ __forceinline__ int expert(int64_t id) const {
    return id >= 0 && id < experts ? static_cast<int>(id) : -1;
  }
#endif
};

struct GroupedWork {
  TileList list;
  LoneToken lone;
  Divisor row_units;
  // Whether the list is older than the preceding kernel. Weights can then be fetched while that still runs.
  bool list_is_ready = false;
  ExpertOutput output;
};

}  // namespace tw::gpu
