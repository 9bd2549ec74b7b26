// The scales of INT8 activations, and the arithmetic that the header gives for them.
#pragma once

#include <cmath>

#include "common/util/matrix.h"

namespace tw {

inline constexpr float kLeastRowScale = 0x1p-126F;

// A column of FP32 values or, if that has no data, one value for every row.
struct RowScales {
  Matrix column;
  float common = 0;

  // For static scales, which cannot be 0.
  [[nodiscard]] TW_HOST_DEVICE bool exist() const { return column.data != nullptr || common != 0; }
  [[nodiscard]] TW_HOST_DEVICE float* address(int batch, int64_t row) const {
    return static_cast<float*>(column.of_batch(batch).data) + row * column.row_stride;
  }
  [[nodiscard]] TW_HOST_DEVICE float at(int batch, int64_t row) const {
    return column.data != nullptr ? *address(batch, row) : common;
  }
  [[nodiscard]] RowScales from(int batch, int64_t row) const {
    RowScales rest = *this;
    if (column.data != nullptr) rest.column.data = address(batch, row);
    return rest;
  }
};

// As an integer it orders as the magnitude does, with NaN above infinity.
TW_HOST_DEVICE uint32_t magnitude_bits(float value) { return bits_as<uint32_t>(value) & 0x7FFFFFFF; }

// `largest` is the row's largest `magnitude_bits`.
TW_HOST_DEVICE float row_scale(uint32_t largest, const RowScales& given, int batch, int64_t row) {
  if (largest >= 0x7F800000) return NAN;
  return given.exist() ? given.at(batch, row) : fmaxf(bits_as<float>(largest) / 127, kLeastRowScale);
}

// NaN gives 0.
TW_HOST_DEVICE int round_to_int8(float value) {
#ifdef __CUDA_ARCH__
  return max(min(__float2int_rn(value), 127), -127);
#else
  return std::isnan(value) ? 0 : static_cast<int>(std::nearbyint(std::fmax(std::fmin(value, 127.0F), -127.0F)));
#endif
}

}  // namespace tw
