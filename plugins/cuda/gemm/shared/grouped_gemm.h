// What the experts' operations ask of a family of grouped GEMM kernels.
#pragma once

#include "cuda/gemm/shared/gemm.h"
#include "cuda/gemm/shared/grouped_work.h"

namespace tw::gpu {

// What one launch multiplies.
struct GroupedPiece {
  Operand x;  // Sorted by expert.
  ExpertProduct product;
  Matrix y;
  ExpertLoad load;
  TileList list;  // Cut as `cut` says for this stack and load.
  bool list_is_ready = false;
  void* stream = nullptr;
  bool overlap = false;
  LoneToken lone;
  Stack next;  // If it has data, a single token's same experts of this stack are multiplied next.

  // For kernels whose tiles have `tile_rows` weight rows.
  [[nodiscard]] GroupedWork work(int tile_rows) const {
    return {list, lone, ceil_div(product.stack.layout.n, tile_rows), list_is_ready, {product, y}};
  }
  // As a linear layer of the first expert.
  [[nodiscard]] Piece first_expert() const {
    const Stack& stack = product.stack;
    const WeightLayout& weight = stack.layout;
    if (!weight.dense()) return {.x = x, .weight = weight, .packed = stack.data};
    return {.x = x,
            .dense = {.matrix = stack.dense(),
                      .rows = weight.n,
                      .columns = round_up(weight.k, kOctet),
                      .in_halves = weight.gated},
            .weight = weight};
  }
};

// All calls are made inside the device's context. The kernels wait for their predecessor themselves.
class GroupedGemm : public GemmFamily {
 public:
  // That of the kernel that it takes for this weight and load.
  [[nodiscard]] virtual TileCut cut(const WeightLayout& weight, ExpertLoad load) const = 0;
  // The best first.
  [[nodiscard]] virtual std::vector<std::string> kernel_names(const WeightLayout& weight, ExpertLoad load) const = 0;
  virtual void multiply(const GroupedPiece& piece) const = 0;
};

}  // namespace tw::gpu
