// A checkpoint's tensor as the host reads it.
#pragma once

#include <cstring>
#include <memory>

#include "core/context.h"
#include "core/tensor.h"

namespace tw {

// Elements by two indices, with strides in bytes. Reads need no alignment.
struct Grid {
  const uint8_t* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;

  [[nodiscard]] const uint8_t* address(int64_t row, int64_t column) const {
    return data + row * row_step + column * column_step;
  }
  template <typename T>
  [[nodiscard]] T at(int64_t row, int64_t column) const {
    T value;
    std::memcpy(&value, address(row, column), sizeof value);
    return value;
  }
  [[nodiscard]] Grid transposed() const { return {data, column_step, row_step}; }
};

struct FloatGrid {
  Grid grid;
  ValueType type = ValueType::kF32;

  [[nodiscard]] float at(int64_t row, int64_t column) const {
    if (type == ValueType::kF32) return grid.at<float>(row, column);
    return from_16_bits(grid.at<uint16_t>(row, column), type);
  }
};

class HostTensor : public Tensor {
 public:
  // Copies the tensor from the device, if that is where it is.
  HostTensor(const Tensor& tensor, const Context& context, void* stream);

  // The tensor as [rows, columns], which must be its shape.
  [[nodiscard]] Grid grid(int64_t rows, int64_t columns, const char* meaning) const;
  // The same, but it may also be flat.
  [[nodiscard]] Grid grid_or_flat(int64_t rows, int64_t columns, const char* meaning) const;
  // An element of any integer type, from a grid of this tensor.
  [[nodiscard]] int64_t integer(const Grid& from, int64_t row, int64_t column) const;
  // Of a tensor of one dimension, as one row.
  [[nodiscard]] Grid vector() const { return {data, 0, strides[0] * element_size()}; }
  [[nodiscard]] int64_t integer(int64_t index) const { return integer(vector(), 0, index); }

  void expect_words() const;
  void expect_bytes() const;

 private:
  std::shared_ptr<uint8_t[]> copy_;
};

}  // namespace tw
