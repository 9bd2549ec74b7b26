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
