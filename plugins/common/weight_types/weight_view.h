// Decodes any weight of any type exactly, eight columns at a time. The GEMMs have quicker decoders of their own.
#pragma once

#include "common/util/matrix.h"
#include "common/weight_types/weight_layout.h"

namespace tw {

// One part of a tw_weight.
struct WeightView {
  WeightLayout layout;
  const uint8_t* packed = nullptr;
  int64_t block_bytes = 0;  // This and the next two as the layout gives them, which only the host can ask.
  const float* row_bounds = nullptr;
  const int32_t* column_map = nullptr;
  Matrix dense;

  // By packed row and column. The latter is a multiple of 8.
  [[nodiscard]] TW_HOST_DEVICE Octet octet(int row, int column) const {
    switch (layout.type) {
#define TW_DECODE(Type) \
  case WeightType::k##Type: return decode<Type>(row, column);
      TW_PACKED_TYPES(TW_DECODE)
#undef TW_DECODE
      default: return column < layout.k ? load_octet(dense, layout.source_row(row), column, kOctet) : Octet{};
    }
  }

 private:
  template <PackedType Type>
  [[nodiscard]] TW_HOST_DEVICE Octet decode(unsigned row, unsigned column) const {
    const ScaleFormat& format = layout.scales;
    const uint8_t* slab =
        packed + row / kSlabRows * block_bytes + int64_t{column / kSlabColumns} * Type::slab_bytes(format);
    const auto own_row = static_cast<int>(row % kSlabRows);
    const auto first = static_cast<int>(column % kSlabColumns / kOctet * kOctet);
    const SpanParams params = Type::params(format, slab, first * format.spans() / kSlabColumns, own_row);
    const float row_scale = Type::kHasRowScales && format.by_rows ? row_bounds[row] : 1;
    Octet values;
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i)
      values.at[i] = Type::exact(format, code_at<Type>(slab, own_row, first + i), params) * row_scale;
    return values;
  }
};

}  // namespace tw
