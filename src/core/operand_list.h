// The checks of addresses that every run makes, whatever its tensors mean.
#pragma once

#include <initializer_list>

#include "core/tensor.h"

namespace tw {

// An operand, or nothing where an optional one is absent.
struct MaybeTensor {
  const Tensor* tensor;

  MaybeTensor(const Tensor& given) : tensor(&given) {}
  MaybeTensor(const std::optional<Tensor>& given) : tensor(given ? &*given : nullptr) {}
};

using OperandList = std::initializer_list<MaybeTensor>;

template <typename Visit>
void for_each_operand(OperandList operands, const Visit& visit) {
  for (const MaybeTensor operand : operands) {
    if (operand.tensor != nullptr) visit(*operand.tensor);
  }
}

inline void expect_on_device(OperandList operands, tw_device device) {
  for_each_operand(operands, [&](const Tensor& tensor) { tensor.expect_device(device); });
}

inline void expect_float_types(OperandList operands) {
  for_each_operand(operands, [](const Tensor& tensor) { static_cast<void>(tensor.float_type()); });
}

// The inputs have data, and each output is apart from each of them or is the same view.
inline void expect_in_place(OperandList outputs, OperandList inputs) {
  for_each_operand(inputs, [&](const Tensor& input) {
    input.expect_data();
    for_each_operand(outputs, [&](const Tensor& output) { output.expect_apart_or_same(input); });
  });
}

// All have data, and each output has its memory to itself.
inline void expect_addresses(OperandList outputs, OperandList inputs) {
  for_each_operand(inputs, [](const Tensor& input) { input.expect_data(); });
  for_each_operand(outputs, [&](const Tensor& output) {
    output.expect_data();
    for (const OperandList others : {outputs, inputs}) {
      for_each_operand(others, [&](const Tensor& other) {
        if (&other != &output) output.expect_apart(other);
      });
    }
  });
}

}  // namespace tw
