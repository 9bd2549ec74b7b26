// Validates an epilogue's attributes and tensors, and turns them into what kernels take.
#pragma once

#include <optional>

#include "common/ops/epilogue.h"
#include "core/operand_list.h"

namespace tw {

// With its default filled in.
float read_leaky_slope(float slope, int32_t activation, const char* name);
// For an operation whose attrs have no parameter for it.
int32_t read_plain_activation(int64_t activation);
// With the defaults filled in. `n` counts the columns before gating.
tw_epilogue_attrs read_epilogue_attrs(const tw_epilogue_attrs* given, int64_t n);

// Of the product, before gating.
struct OutputShape {
  std::optional<int64_t> batches;
  int64_t m;
  int64_t n;
};

// Those that another operation's tensors share with the epilogue's own.
template <typename Tensors>
tw_epilogue_tensors epilogue_tensors(const Tensors& t) {
  return {
      .y = t.y, .bias = t.bias, .residual = t.residual, .alpha = t.alpha, .beta = t.beta, .rng = t.rng, .mask = t.mask};
}

// In the backward pass y is its gradient, and that and the mask are inputs.
enum class Pass : uint8_t { kForward, kBackward };

class EpilogueOperands {
 public:
  // Checks shapes, types and devices, but not addresses, which a plan does not have yet. x is left to the caller.
  EpilogueOperands(const tw_epilogue_attrs& attrs, const tw_epilogue_tensors& tensors, const OutputShape& shape,
                   tw_device device, Pass pass = Pass::kForward);

  [[nodiscard]] const Tensor& y() const { return y_; }
  [[nodiscard]] const std::optional<Tensor>& bias() const { return bias_; }
  [[nodiscard]] const std::optional<Tensor>& mask() const { return mask_; }
  // Of a bias, or of its gradient.
  void expect_like_bias(const Tensor& tensor) const;
  // Checks that the outputs stay clear of an input, and the workspace of everything.
  void expect_outputs_apart(const Tensor& input) const;
  void expect_all_apart(const Tensor& workspace) const;
  // The same for all but y.
  void expect_others_apart(const Tensor& output) const;
  // All but what would have to be read or checked at an address.
  [[nodiscard]] Epilogue without_scalars() const;
  // Checks the addresses, and reads the scalars that are in host memory.
  [[nodiscard]] Epilogue bind() const;

 private:
  void check_mask() const;
  void check_scalars() const;
  void check_addresses() const;
  void bind_dropout(Epilogue& e) const;

  tw_epilogue_attrs attrs_;
  OutputShape shape_;
  Pass pass_;
  Tensor y_;
  std::optional<Tensor> bias_;
  std::optional<Tensor> residual_;
  std::optional<Tensor> mask_;
  std::optional<Tensor> alpha_;
  std::optional<Tensor> beta_;
  std::optional<Tensor> rng_;
};

}  // namespace tw
