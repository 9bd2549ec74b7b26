#include "quantizer/host_matrix.h"

#include <cmath>

#include "core/size_limits.h"

namespace tw {

HostMatrix::HostMatrix(const Tensor& tensor, const Context& context, void* stream)
    : tensor_(tensor, context, stream), type_(tensor.float_type()), rows_(tensor.elements / tensor.columns()) {}

float HostMatrix::at(int64_t row, int64_t column) const {
  const int64_t size = tensor_.element_size();
  const int64_t batch = tensor_.ndim == 3 ? row / tensor_.rows() : 0;
  const Grid grid{tensor_.data + batch * tensor_.strides[0] * size, tensor_.strides[tensor_.ndim - 2] * size,
                  tensor_.strides[tensor_.ndim - 1] * size};
  const int64_t own_row = row - batch * tensor_.rows();
  const float value = FloatGrid{grid, type_}.at(own_row, column);
  if (!std::isfinite(value)) {
    invalid(tensor_.name, "[", tensor_.ndim == 3 ? text(batch, ", ") : "", own_row, ", ", column, "] is ", value,
            "; expected a finite number");
  }
  return value;
}

Tensor read_host_tensor(const tw_tensor* given, const char* name) {
  const Tensor tensor = read_tensor(given, name);
  tensor.expect_device({TW_DEVICE_CPU, 0});
  tensor.expect_data();
  return tensor;
}

void expect_own_memory(std::initializer_list<const Tensor*> outputs, std::initializer_list<const Tensor*> inputs) {
  for (const Tensor* output : outputs) {
    output->expect_distinct_elements();
    for (const Tensor* input : inputs) output->expect_apart(*input);
    for (const Tensor* other : outputs) {
      if (other != output) output->expect_apart(*other);
    }
  }
}

Statistics::Statistics(const tw_tensor* given, const char* name, int64_t k) : tensor(read_host_tensor(given, name)) {
  if (!tensor.is(TW_TYPE_FLOAT, 64)) tensor.refuse_type("float64");
  tensor.expect_shape({2, k == 0 && tensor.ndim == 2 ? tensor.columns() : k}, "[2, K]");
  expect_size(tensor.columns(), 1, kMaxK, "K");
  for (int64_t i = 0; i < tensor.elements; ++i) {
    const double value = i % 2 == 0 ? squares(i / 2) : largest(i / 2);
    if (!std::isfinite(value) || value < 0) {
      invalid(name, "[", i % 2, ", ", i / 2, "] is ", value,
              "; expected zeros, or what tw_statistics_add has made of them");
    }
  }
}

}  // namespace tw
