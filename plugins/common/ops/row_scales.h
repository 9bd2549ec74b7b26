// The scales of quantized activations, and the arithmetic that the header gives for them.
#pragma once

#include <cmath>

#include "common/util/float8.h"
#include "common/util/matrix.h"

namespace tw {

inline constexpr float kLeastRowScale = 0x1p-126F;

inline constexpr int kScaleBlockColumns = 128;

// A column of FP32 values or, if that has no data, one value for every row. With `by_blocks` there is a column for each
// kScaleBlockColumns of x.
struct RowScales {
  Matrix column;
  float common = 0;
  bool by_blocks = false;

  // For static scales, which cannot be 0.
  [[nodiscard]] TW_HOST_DEVICE bool exist() const { return column.data != nullptr || common != 0; }
  [[nodiscard]] TW_HOST_DEVICE float* address(int batch, int64_t row, int block = 0) const {
    return static_cast<float*>(column.of_batch(batch).data) + row * column.row_stride + block * block_stride();
  }
  [[nodiscard]] TW_HOST_DEVICE float at(int batch, int64_t row, int block = 0) const {
    return column.data != nullptr ? *address(batch, row, block) : common;
  }
  // From one block's scale to the next's.
  [[nodiscard]] TW_HOST_DEVICE int64_t block_stride() const { return by_blocks ? column.column_stride : 0; }
  [[nodiscard]] RowScales from(int batch, int64_t row) const {
    RowScales rest = *this;
    if (column.data != nullptr) rest.column.data = address(batch, row);
    return rest;
  }
};

// As an integer it orders as the magnitude does, with NaN above infinity.
TW_HOST_DEVICE uint32_t magnitude_bits(float value) { return bits_as<uint32_t>(value) & 0x7FFFFFFF; }

// `largest` is the largest `magnitude_bits` of the row or the block. Blocks are given no static scales.
TW_HOST_DEVICE float row_scale(uint32_t largest, ValueType type, const RowScales& given, int batch, int64_t row) {
  if (largest >= 0x7F800000) return NAN;
  const float top = type == ValueType::kFp8 ? 448 : 127;
  return given.exist() ? given.at(batch, row) : fmaxf(bits_as<float>(largest) / top, kLeastRowScale);
}

// As a byte. NaN gives 0.
TW_HOST_DEVICE uint8_t round_to_fp8(float value) { return std::isnan(value) ? 0 : to_float8<Float8::kE4m3>(value); }

// NaN gives 0.
TW_HOST_DEVICE int round_to_int8(float value) {
#ifdef __CUDA_ARCH__
  return max(min(__float2int_rn(value), 127), -127);
#else
  return std::isnan(value) ? 0 : static_cast<int>(std::nearbyint(std::fmax(std::fmin(value, 127.0F), -127.0F)));
#endif
}

}  // namespace tw
