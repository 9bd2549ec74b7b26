// The quantizer's tensors, as the host reads and writes them.
#pragma once

#include <vector>

#include "core/host_tensor.h"

namespace tw {

// A matrix or a batch of them, as one tall matrix.
class HostMatrix {
 public:
  HostMatrix(const Tensor& tensor, const Context& context, void* stream);

  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return tensor_.columns(); }
  // Refuses one that is not finite.
  [[nodiscard]] float at(int64_t row, int64_t column) const;

 private:
  HostTensor tensor_;
  ValueType type_;
  int64_t rows_;
};

// A tensor in host memory, with its address checked.
Tensor read_host_tensor(const tw_tensor* given, const char* name);
// Refuses outputs that overlap themselves, each other or an input. Absent tensors have no elements.
void expect_own_memory(std::initializer_list<const Tensor*> outputs, std::initializer_list<const Tensor*> inputs);

// What tw_statistics_add keeps.
struct Statistics {
  // `k` is 0 for any.
  Statistics(const tw_tensor* given, const char* name, int64_t k);

  [[nodiscard]] double& squares(int64_t column) const {
    return reinterpret_cast<double*>(tensor.data)[column * tensor.strides[1]];
  }
  [[nodiscard]] double& largest(int64_t column) const { return (&squares(column))[tensor.strides[0]]; }

  Tensor tensor;
};

}  // namespace tw
