// The plain RMSNorm that other operations can take in.
#pragma once

#include <cmath>

#include "common/util/matrix.h"

namespace tw {

TW_HOST_DEVICE float inverse_rms(float squares, int columns, float epsilon) {
  return 1 / sqrtf(squares / static_cast<float>(columns) + epsilon);
}

struct RowNorm {
  Matrix weight;  // One row. Without data there is no norm.
  float epsilon = 0;

  [[nodiscard]] TW_HOST_DEVICE bool exists() const { return weight.data != nullptr; }
};

}  // namespace tw
