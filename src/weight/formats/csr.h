// The caller's sparse matrix, readable on the host.
#pragma once

#include "core/host_tensor.h"

namespace tw {

class Csr {
 public:
  // Checks everything but the entries themselves, which `column` and `value` do.
  Csr(const tw_ortho_attrs& attrs, int64_t n, int64_t k, const Context& context);

  [[nodiscard]] int64_t entries() const { return columns_.elements; }
  [[nodiscard]] int64_t row_start(int64_t row) const { return row_starts_.integer(row); }
  // `row` is for messages.
  [[nodiscard]] int32_t column(int64_t index, int64_t row) const;
  [[nodiscard]] float value(int64_t index, int64_t row) const;

 private:
  int64_t k_;
  HostTensor row_starts_;
  HostTensor columns_;
  HostTensor values_;
  ValueType type_;
};

// The shapes and types of a CSR's three tensors.
void expect_csr(const Tensor& row_starts, const Tensor& columns, const Tensor& values, int64_t n);

}  // namespace tw
