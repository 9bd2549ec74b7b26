// Reads one row of an operand for staging or quantizing: in the weight's packed order of columns, and after smoothing.
#pragma once

#include "cuda/ops/linear/staging.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

class RowReader {
 public:
  __device__ __forceinline__ explicit RowReader(const RowSource& source)
      : source_(source),
        from_(source.from.of_batch(batch_index())),
        column_map_(source.column_map),
        row_(source.first_row + static_cast<int>(blockIdx.x)) {
    if (source.in_halves) row_ = source.weight.source_row(row_);
    if (source.sorted.rows == nullptr) return;
    const SortedRow own = source.sorted.rows[blockIdx.x];
    if (!source.sorted.in_order) row_ = own.source;
    column_map_ += own.expert * source.sorted.map_stride;
  }

  [[nodiscard]] __device__ __forceinline__ int row() const { return row_; }
  // Whether each octet is one `words` load.
  [[nodiscard]] __device__ __forceinline__ bool is_plain() const {
    const WeightLayout& weight = source_.weight;
    return from_.vectorizable && size_of(from_.type) == 2 && weight.k % kOctet == 0 && !weight.gathered &&
           source_.smoothing.data == nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ Words4 words(int packed_column) const {
    const int column = packed_column - source_.weight.lead;
    if (column < 0 || column >= source_.weight.k) return {};
    return load_words(static_cast<const uint16_t*>(from_.data) + row_ * from_.row_stride + column);
  }

  // Zeros in the padding.
  [[nodiscard]] __device__ __forceinline__ Octet octet(int packed_column) const {
    Octet values = load(from_, row_, packed_column, 0);
    if (source_.smoothing.data == nullptr) return values;
    const Octet divisors = load(source_.smoothing, 0, packed_column, 1);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values.at[i] /= divisors.at[i];
    return values;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Octet load(const Matrix& matrix, int64_t row, int packed_column,
                                                      float padding) const {
    const WeightLayout& weight = source_.weight;
    const int first = packed_column - weight.lead;
    if (!weight.gathered && first >= 0 && first + kOctet <= weight.k && matrix.vectorizable &&
        !is_quantized(matrix.type)) {
      return load_octet(matrix, row, first, kOctet);
    }
    int columns[kOctet];
#pragma unroll
    for (int i = 0; i < kOctet; ++i) columns[i] = weight.source_column(column_map_, packed_column + i);
    Octet values;
    const auto gather = [&](ValueType type) TW_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        values.at[i] = columns[i] < 0
                           ? padding
                           : load_value(matrix.data, row * matrix.row_stride + columns[i] * matrix.column_stride, type);
      }
    };
    // With the type settled first, all eight loads are in flight at once.
    switch (matrix.type) {
      case ValueType::kF16: gather(ValueType::kF16); break;
      case ValueType::kBf16: gather(ValueType::kBf16); break;
      case ValueType::kF32: gather(ValueType::kF32); break;
      case ValueType::kInt8:
      case ValueType::kFp8: gather(ValueType::kInt8); break;  // Bytes are only reordered.
    }
    return values;
  }

  const RowSource& source_;
  Matrix from_;
  const int32_t* column_map_;
  int row_;
};

}  // namespace tw::gpu
