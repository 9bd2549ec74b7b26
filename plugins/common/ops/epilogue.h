// A validated epilogue and its operands, as every plugin gets them. finish_columns.h applies it.
#pragma once

#include <tilewright/tilewright.h>

#include <cstdint>

#include "common/util/matrix.h"

namespace tw {

struct Mask {
  uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t batch_bytes = 0;
  bool one_bit = false;

  // Whether these columns' bytes are one aligned word of eight.
  [[nodiscard]] TW_HOST_DEVICE bool has_word(int row, int column, int count) const {
    return count == kOctet && column_stride == 1 &&
           reinterpret_cast<uintptr_t>(data + row * row_stride + column) % 8 == 0;
  }
};

// An absent matrix has no data.
struct Epilogue {
  Matrix y;
  int32_t rows = 0;
  int32_t columns = 0;  // Of y.
  bool gated = false;
  int32_t activation = TW_ACTIVATION_NONE;
  Matrix bias;                     // A stride of 0 repeats it along rows or columns.
  int32_t head_size = 1;           // Columns that share a bias.
  float activation_parameter = 0;  // Its slope or cap.
  Matrix residual;
  Scalar<float> alpha{1.0F};
  Scalar<float> beta;
  uint32_t drop_threshold = 0;  // Of a 16-bit random lane.
  float keep_scale = 1.0F;
  Scalar<uint64_t> seed;
  Scalar<uint64_t> offset;
  uint64_t first_element = 0;  // Dropout's index of y[0, 0].
  uint64_t batch_elements = 0;
  Mask mask;

  [[nodiscard]] TW_HOST_DEVICE Epilogue of_batch(int batch) const {
    Epilogue own = *this;
    own.y = y.of_batch(batch);
    own.bias = bias.of_batch(batch);
    own.residual = residual.of_batch(batch);
    own.mask.data += batch * mask.batch_bytes;
    own.first_element += batch * batch_elements;
    return own;
  }

  // Dropout only zeroes, and leaves its factor to alpha.
  [[nodiscard]] TW_HOST_DEVICE float output_factor() const { return alpha.get() * keep_scale; }

  [[nodiscard]] TW_HOST_DEVICE bool has_word_residual() const {
    return residual.vectorizable && residual.type != ValueType::kF32;
  }
};

}  // namespace tw
