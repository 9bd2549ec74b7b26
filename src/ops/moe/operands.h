// The checks of tensors and numbers that the experts' three operations share.
#pragma once

#include "common/ops/route.h"
#include "core/structs.h"
#include "core/tensor.h"

namespace tw {

// Of a matrix of a float type. `meaning` spells its extents out.
inline int64_t read_rows(const Tensor& matrix, const char* meaning) {
  static_cast<void>(matrix.float_type());
  if (matrix.ndim != 2) invalid(matrix.name, " has shape ", matrix.shape_text(), "; expected ", meaning);
  return matrix.rows();
}

inline void expect_floats(const std::optional<Tensor>& tensor, std::initializer_list<int64_t> extents,
                          const char* meaning) {
  if (!tensor) return;
  static_cast<void>(tensor->float_type());
  tensor->expect_shape(extents, meaning);
}

inline float read_positive(double value, float by_default, const char* name) {
  if (value == 0) return by_default;
  if (std::isnan(value) || value < FLT_MIN || value > FLT_MAX)
    invalid(name, " is ", value, "; expected a number above 0 that float32 holds");
  return static_cast<float>(value);
}

// Each token's experts and their weights.
struct Routes {
  Routes(const tw_tensor* given_ids, const tw_tensor* given_weights, int64_t tokens)
      : ids(read_tensor(given_ids, "ids")), weights(read_tensor(given_weights, "weights")) {
    static_cast<void>(ids.indices());
    if (ids.ndim != 2) invalid("ids has shape ", ids.shape_text(), "; expected [T, k]");
    ids.expect_shape({tokens, ids.columns()}, "[T, k]");
    expect_size(ids.columns(), 1, kMaxTopK, "k of ids");
    expect_floats(weights, {tokens, ids.columns()}, "[T, k]");
  }

  [[nodiscard]] int32_t top_k() const { return static_cast<int32_t>(ids.columns()); }
  [[nodiscard]] ExpertIds expert_ids() const {
    return {{ids.data, 1, ids.indices().wide}, ids.strides[0], ids.strides[1]};
  }
  void expect_planned(int32_t planned_k) const {
    if (top_k() != planned_k) invalid("ids has shape ", ids.shape_text(), ", but the plan is for k = ", planned_k);
  }

  Tensor ids;
  Tensor weights;
};

}  // namespace tw
