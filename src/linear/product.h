// Validates x and the weight, 4-bit or dense, but for their addresses.
#pragma once

#include "common/plugin.h"
#include "linear/epilogue_operands.h"

namespace tw {

class Product {
 public:
  Product(const tw_linear_tensors* given, tw_device device);

  [[nodiscard]] OutputShape shape() const;
  // Refuses a weight that is not gated as the epilogue is.
  [[nodiscard]] WeightLayout layout(const tw_epilogue_attrs& epilogue) const;
  // All but the launch.
  [[nodiscard]] LinearCall call(const WeightLayout& layout, const Epilogue& epilogue) const;

  tw_linear_tensors tensors;
  Tensor x;
  Tensor weight;  // The dense one, or the bytes of the packed one.

 private:
  void read_packed(tw_device device);
  void read_dense(tw_device device);

  std::optional<int64_t> batches_;
  WeightLayout layout_;
};

}  // namespace tw
