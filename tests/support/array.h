// A matrix or vector on the device under test. All bytes around and between its elements are poison, which reads as
// NaN in every float type, and each download checks that they still are.
#pragma once

#include "support/backend.h"
#include "support/numbers.h"

namespace test {

// All in elements.
struct Placement {
  int64_t offset = 0;  // From an address aligned to 256 bytes.
  int64_t padding = 0;
  int64_t step = 1;
  int64_t batch_padding = 0;
  bool transposed = false;
  bool rows_reversed = false;
  bool batches_in_rows = false;  // Side by side, as attention's heads lie.
  bool batches_reversed = false;
};

inline constexpr Placement kOddPlacements[] = {{.offset = 1}, {.padding = 3},       {.offset = 8, .padding = 24},
                                               {.step = 3},   {.transposed = true}, {.rows_reversed = true}};

class Array {
 public:
  // The shape has one to three extents. A vector's values are one row, and batches' lie one above the other.
  Array(tw_dtype dtype, const std::vector<int64_t>& shape, const Placement& placement = {});
  Array(Type type, const Dense& values, const Placement& placement = {});

  [[nodiscard]] const tw_tensor* tensor() const { return tensor_.get(); }
  [[nodiscard]] void* data() const { return tensor()->data; }
  void write(const Dense& values);
  void poison();
  [[nodiscard]] Dense read() const;
  // Whether no byte differs from what was last written.
  [[nodiscard]] bool untouched() const { return download() == bytes_; }
  void check_guards() const;

 private:
  struct Geometry {
    Geometry(tw_dtype dtype, const std::vector<int64_t>& shape, const Placement& placement);

    int64_t element_size;
    int64_t batch_rows;
    int64_t rows;
    int64_t columns;
    int64_t batch_stride;
    int64_t row_stride;
    int64_t column_stride;
    int64_t first_byte;
    int64_t bytes;

    [[nodiscard]] int64_t byte(int64_t row, int64_t column) const {
      return first_byte +
             (row / batch_rows * batch_stride + row % batch_rows * row_stride + column * column_stride) * element_size;
    }
    [[nodiscard]] std::vector<int64_t> strides(size_t count) const {
      const std::vector all{batch_stride, row_stride, column_stride};
      return {all.end() - static_cast<int64_t>(count), all.end()};
    }
  };

  [[nodiscard]] std::vector<uint8_t> download() const;
  void check_guards(std::vector<uint8_t> bytes) const;

  Geometry geometry_;
  std::vector<uint8_t> bytes_;
  tilewright::Memory memory_;
  tilewright::Tensor tensor_;
};

}  // namespace test
