// Gathers rows of a tw_weight, and decodes them exactly. Rows of a tensor are a strided copy.
#pragma once

#include "common/util/indices.h"
#include "common/util/matrix.h"
#include "common/weight_types/weight_layout.h"

namespace tw {

struct GatherSpec {};

// For one part of a weight, and at least one index. It writes the rows of y whose indices fall in that part. The first
// part also answers those that fall outside the weight.
struct GatherCall {
  WeightLayout weight;
  const uint8_t* packed = nullptr;
  int64_t block_bytes = 0;  // This and the next two as the layout gives them, which only the host can ask.
  const float* row_bounds = nullptr;
  const int32_t* column_map = nullptr;
  Matrix dense;
  int32_t first_row = 0;
  int32_t all_rows = 0;  // Of the whole weight.
  Indices indices;
  int64_t count = 0;
  Matrix y;
  Counter skipped;
  void* stream = nullptr;
  bool overlap = false;

  // Eight packed columns of one row of y, from a multiple of 8.
  TW_HOST_DEVICE void write_octet(int64_t token, int column) const {
    const int64_t index = indices.at(token);
    Octet values{};
    if (index >= first_row && index - first_row < weight.n) {
      values = read_octet(static_cast<int>(index - first_row), column);
    } else if (first_row != 0 || (index >= 0 && index < all_rows)) {
      return;
    } else if (index >= all_rows && column == 0) {
      skipped.increment();
    }
    if (!weight.gathered) {
      const int first = column - weight.lead;
      if (first >= 0 && first < weight.k) store_octet(y, token, first, min_of(kOctet, weight.k - first), values);
      return;
    }
    TW_NO_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const int source = column_map[column + i];
      if (source >= 0) store_float(y.data, token * y.row_stride + source * y.column_stride, y.type, values.at[0]);
      shift_in(values, 0);
    }
  }

 private:
  [[nodiscard]] TW_HOST_DEVICE Octet read_octet(int source_row, int column) const {
    // The inverse of the layout's `source_row`.
    const int up = source_row >= weight.n / 2 ? 1 : 0;
    const int row = weight.gated ? 2 * source_row - up * (weight.n - 1) : source_row;
    switch (weight.type) {
#define TW_DECODE(Type) \
  case WeightType::k##Type: return decode<Type>(row, column);
      TW_PACKED_TYPES(TW_DECODE)
#undef TW_DECODE
      default: return column < weight.k ? load_octet(dense, source_row, column, kOctet) : Octet{};
    }
  }

  // The loop stays rolled, so that every type together takes little code.
  template <PackedType Type>
  [[nodiscard]] TW_HOST_DEVICE Octet decode(unsigned row, unsigned column) const {
    const ScaleFormat& format = weight.scales;
    const uint8_t* slab =
        packed + row / kSlabRows * block_bytes + int64_t{column / kSlabColumns} * Type::slab_bytes(format);
    const auto own_row = static_cast<int>(row % kSlabRows);
    const auto first = static_cast<int>(column % kSlabColumns);
    const SpanParams params = Type::params(format, slab, first * format.spans() / kSlabColumns, own_row);
    const float row_scale = Type::kHasRowScales && format.by_rows ? row_bounds[row] : 1;
    return gather_octet(kOctet, [&](int i) {
      return Type::exact(format, code_at<Type>(slab, own_row, (first + i) & (kSlabColumns - 1)), params) * row_scale;
    });
  }
};

}  // namespace tw
