// Reads one row of an operand for staging or quantizing: in the weight's packed order of columns, after its norm and
// its smoothing.
#pragma once

#include "cuda/ops/linear/staging.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

class RowReader {
 public:
  static constexpr int kMostThreads = kMaxBlockThreads;

  // A model reads these once in a step, so they are in no cache. The predecessor need not have ended.
  __device__ __forceinline__ static void prefetch(const RowSource& source, int packed_column) {
    if (source.weight.gathered && source.sorted.rows == nullptr && packed_column < source.weight.packed_k)
      prefetch_to_l2(source.column_map + packed_column);
    if (source.norm.exists() && packed_column < source.weight.k)
      prefetch_to_l2(source.norm.weight.pointer(0, packed_column));
  }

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
  // If the source `is_plain`.
  [[nodiscard]] __device__ __forceinline__ Words4 words(int packed_column) const {
    const int column = packed_column - source_.weight.lead;
    if (column < 0 || column >= source_.weight.k) return {};
    return load_words(static_cast<const uint16_t*>(from_.data) + row_ * from_.row_stride + column);
  }

  // Zeros in the padding.
  [[nodiscard]] __device__ __forceinline__ Octet octet(int packed_column) const {
    return smoothed(unsmoothed(packed_column), packed_column);
  }

  // Its two steps.
  [[nodiscard]] __device__ __forceinline__ Octet unsmoothed(int packed_column) const {
    return load(from_, row_, packed_column, 0);
  }
  [[nodiscard]] __device__ __forceinline__ Octet smoothed(Octet values, int packed_column) const {
    if (source_.smoothing.data == nullptr) return values;
    const Octet divisors = load(source_.smoothing, 0, packed_column, 1);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values.at[i] /= divisors.at[i];
    return values;
  }

  [[nodiscard]] __device__ __forceinline__ Octet norm_weights(int packed_column) const {
    return load(source_.norm.weight, 0, packed_column, 0);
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

// The same for a source that `is_plain`.
class PlainRowReader {
 public:
  static constexpr int kMostThreads = RowReader::kMostThreads;

  __device__ __forceinline__ explicit PlainRowReader(const RowSource& source)
      : reader_(source), type_(source.from.type) {}

  [[nodiscard]] __device__ __forceinline__ int row() const { return reader_.row(); }
  [[nodiscard]] __device__ __forceinline__ Words4 words(int packed_column) const {
    return reader_.words(packed_column);
  }
  [[nodiscard]] __device__ __forceinline__ Octet octet(int packed_column) const {
    return unpack_octet(words(packed_column), type_);
  }

 private:
  RowReader reader_;
  ValueType type_;
};

// The same after the row's norm. The whole block makes one, and each thread keeps its first octet in registers.
class NormedRowReader {
 public:
  static constexpr int kMostThreads = kMostNormThreads;

  __device__ __forceinline__ explicit NormedRowReader(const RowSource& source) : reader_(source) {
    const int columns = source.weight.packed_k;
    Octet gains{};
    float squares = 0;
    for (int column = own_column(); column < columns; column += static_cast<int>(blockDim.x) * kOctet) {
      const Octet values = reader_.unsmoothed(column);
      if (column == own_column()) {
        gains = reader_.norm_weights(column);
        first_ = values;
      }
#pragma unroll
      for (const float value : values.at) squares = fmaf(value, value, squares);
    }
    factor_ = inverse_rms(block_sum(squares), source.weight.k, source.norm.epsilon);
    if (own_column() < columns) first_ = finished(first_, gains, own_column());
  }

  [[nodiscard]] __device__ __forceinline__ int row() const { return reader_.row(); }

  [[nodiscard]] __device__ __forceinline__ Octet octet(int packed_column) const {
    if (packed_column == own_column()) return first_;
    return finished(reader_.unsmoothed(packed_column), reader_.norm_weights(packed_column), packed_column);
  }

 private:
  __device__ __forceinline__ static int own_column() { return thread_index() * kOctet; }

  [[nodiscard]] __device__ __forceinline__ Octet finished(Octet values, const Octet& gains, int packed_column) const {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values.at[i] = values.at[i] * factor_ * gains.at[i];
    return reader_.smoothed(values, packed_column);
  }

  RowReader reader_;
  Octet first_{};
  float factor_ = 0;
};

}  // namespace tw::gpu
