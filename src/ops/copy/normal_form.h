#pragma once

#include "common/ops/strided_copy.h"
#include "core/tensor.h"

namespace tw {

// Refuses types that do not convert.
Conversion conversion_between(const Tensor& from, const Tensor& to);

// The copy of the dimensions from `first` on, with as few as their strides allow. The tensors have one shape, with
// elements, and those of `to` are distinct.
CopyCall normal_form(const Tensor& from, const Tensor& to, int first, Conversion conversion);

}  // namespace tw
