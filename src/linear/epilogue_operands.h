// Validates an epilogue's attributes and tensors, and turns them into what kernels take.
#pragma once

#include <optional>

#include "common/epilogue.h"
#include "tensor.h"

namespace tw {

// With the defaults filled in. `n` counts the columns before gating.
tw_epilogue_attrs read_epilogue_attrs(const tw_epilogue_attrs* given, int64_t n);

// Of the product, before gating.
struct OutputShape {
  std::optional<int64_t> batches;
  int64_t m;
  int64_t n;
};

class EpilogueOperands {
 public:
  // Checks shapes, types and devices, but not addresses, which a plan does not have yet.
  EpilogueOperands(const tw_epilogue_attrs& attrs, const tw_linear_tensors& tensors, const OutputShape& shape,
                   tw_device device);

  [[nodiscard]] ValueType output_type() const { return y_.float_type(); }
  // Checks that the outputs stay clear of an input, and the workspace of everything.
  void expect_outputs_apart(const Tensor& input) const;
  void expect_all_apart(const Tensor& workspace) const;
  // All but what would have to be read or checked at an address.
  [[nodiscard]] Epilogue without_scalars() const;
  // Checks the addresses, and reads the scalars that are in host memory.
  [[nodiscard]] Epilogue bind() const;

 private:
  void check_bias() const;
  void check_mask() const;
  void check_scalars() const;
  void check_addresses() const;

  tw_epilogue_attrs attrs_;
  OutputShape shape_;
  Tensor y_;
  std::optional<Tensor> bias_;
  std::optional<Tensor> residual_;
  std::optional<Tensor> mask_;
  std::optional<Tensor> alpha_;
  std::optional<Tensor> beta_;
  std::optional<Tensor> rng_;
};

}  // namespace tw
