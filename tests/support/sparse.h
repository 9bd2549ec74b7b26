// A random Ortho stream, and the CSR tensors that a user would hand over.
#pragma once

#include <functional>

#include "support/array.h"

namespace test {

struct Sparse {
  // Each place has an entry with the chance `density(row, column)`. Columns come in no order.
  Sparse(int64_t n, int64_t k, const std::function<double(int64_t, int64_t)>& density, double deviation,
         Type value_type = Type::kF16);
  Sparse(int64_t n, int64_t k, double density, double deviation, Type value_type = Type::kF16)
      : Sparse(n, k, [=](int64_t /*row*/, int64_t /*column*/) { return density; }, deviation, value_type) {}

  Dense values;  // Zero where there is no entry.
  Type type;
};

// In host memory.
struct CsrTensors {
  explicit CsrTensors(const Sparse& sparse);
  CsrTensors(const CsrTensors&) = delete;
  CsrTensors& operator=(const CsrTensors&) = delete;

  [[nodiscard]] tw_ortho_attrs attrs() const;

  std::vector<int64_t> row_starts{0};
  std::vector<int32_t> columns;
  std::vector<uint32_t> values;  // Of a 16-bit type in the low halves.
  std::vector<tilewright::Tensor> tensors;
};

}  // namespace test
