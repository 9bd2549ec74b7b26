// Validates x and the weight, packed or dense, with all that goes with them, but for their addresses.
#pragma once

#include "ops/epilogue/operands.h"
#include "ops/linear/input_rows.h"
#include "weight/part.h"

namespace tw {

class Product {
 public:
  Product(const tw_linear_tensors& given, tw_device device);

  [[nodiscard]] OutputShape shape() const;
  // A dense_weight is one.
  [[nodiscard]] Parts parts() const;
  // Refuses a weight that is not gated as the epilogue is.
  void expect_gating(const tw_epilogue_attrs& epilogue) const;
  void expect_mode(ComputeMode mode) const;
  // All but the launch, and what would have to be read at an address. Several parts are left out too.
  [[nodiscard]] LinearCall call(ComputeMode mode, const Epilogue& epilogue) const;
  // Adds the latter.
  void bind(LinearCall& call, ComputeMode mode) const;

  template <typename Visit>
  void for_each_tensor(const Visit& visit) const {
    input.for_each_tensor(visit);
    visit(weight);
    if (norm_weight) visit(*norm_weight);
    if (ortho_) visit(*ortho_);
    if (ortho_alpha_) visit(*ortho_alpha_);
  }

  tw_linear_tensors tensors;
  InputRows input;
  std::optional<Tensor> norm_weight;
  Tensor weight;  // The dense one, or the bytes of the tw_weight.

 private:
  void read_packed(tw_device device);
  void read_dense(tw_device device);

  WeightPart dense_;
  NextWeight next_;
  std::optional<Tensor> ortho_;  // Its bytes.
  std::optional<Tensor> ortho_alpha_;
};

}  // namespace tw
