#pragma once

#include <cstdint>

#include "common/util/portable.h"

namespace tw::gpu {

// The powers of two by which staging divided an operand's rows, to bring them into FP16's range. Null if it did not.
struct RowFactors {
  float* data = nullptr;
  int32_t rows = 0;
  int32_t batch_stride = 0;

  // A tile may reach past the last row.
  [[nodiscard]] TW_HOST_DEVICE float& at(int batch, int row) const {
    return data[batch * batch_stride + min_of(row, rows - 1)];
  }
};

}  // namespace tw::gpu
