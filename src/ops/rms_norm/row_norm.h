// Validates a norm's epsilon, and the weight of one that another operation takes in.
#pragma once

#include "common/ops/row_norm.h"
#include "core/structs.h"
#include "core/tensor.h"

namespace tw {

inline float read_epsilon(double epsilon, const char* name) {
  if (epsilon >= 0x1p-126 && epsilon <= 1) return static_cast<float>(epsilon);
  if (epsilon != 0) invalid(name, " is ", epsilon, "; expected 2^-126 to 1, or 0 for the default");
  return 1e-6F;
}

// For the last dimension of `rows`.
inline std::optional<Tensor> read_norm_weight(const tw_tensor* given, const char* name, const Tensor& rows,
                                              tw_device device) {
  if (given == nullptr) return std::nullopt;
  const Tensor weight = read_tensor(given, name);
  if (!rows.is_float()) invalid(name, " is set, but ", rows.name, " is quantized already");
  static_cast<void>(weight.float_type());
  weight.expect_shape({rows.columns()}, "[the columns that it normalises]");
  weight.expect_device(device);
  return weight;
}

inline RowNorm bind_norm(const std::optional<Tensor>& weight, float epsilon) {
  return {weight ? weight->as_row() : Matrix{}, epsilon};
}

}  // namespace tw
