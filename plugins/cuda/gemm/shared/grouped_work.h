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
  bool in_pairs = false;  // Whether a thread's two neighbouring outputs are one aligned word of y.

  ExpertOutput(const ExpertProduct& product, const Matrix& to)
      : y(to),
        bias(product.bias),
        activation(product.activation),
        columns(product.stack.outputs()),
        gated(product.stack.layout.gated),
        in_pairs(!gated && to.vectorizable && size_of(to.type) == 2 && columns % 2 == 0) {}
};

struct GroupedWork {
  TileList list;
  Divisor row_units;
  // Whether the list is older than the preceding kernel. Weights can then be fetched while that still runs.
  bool list_is_ready = false;
  ExpertOutput output;
};

}  // namespace tw::gpu
