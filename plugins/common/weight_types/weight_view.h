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
    Octet result;
    for_each_octet<kSlabColumns>(row, column, [&](int /*column*/, const Octet& values) { result = values; });
    return result;
  }

  // That octet and every later one in its slab, `kStep` columns apart. `use` gets each one's column within the slab.
  template <int kStep, typename Use>
  TW_HOST_DEVICE void for_each_octet(int row, int column, const Use& use) const {
    switch (layout.type) {
#define TW_DECODE(Type) \
  case WeightType::k##Type: return decode<Type, kStep>(row, column, use);
      TW_PACKED_TYPES(TW_DECODE)
#undef TW_DECODE
      default:
        TW_NO_UNROLL
        for (int own = column % kSlabColumns; own < kSlabColumns; own += kStep, column += kStep)
          use(own, column < layout.k ? load_octet(dense, layout.source_row(row), column, kOctet) : Octet{});
    }
  }

 private:
  template <PackedType Type, int kStep, typename Use>
  TW_HOST_DEVICE void decode(unsigned row, unsigned column, const Use& use) const {
    const ScaleFormat& format = layout.scales;
    const uint8_t* slab =
        packed + row / kSlabRows * block_bytes + int64_t{column / kSlabColumns} * Type::slab_bytes(format);
    const auto own_row = static_cast<int>(row % kSlabRows);
    const float row_scale = Type::kHasRowScales && format.by_rows ? row_bounds[row] : 1;
    TW_NO_UNROLL
    for (unsigned own = column % kSlabColumns; own < kSlabColumns; own += kStep) {
      const auto first = static_cast<int>(own % kSlabColumns / kOctet * kOctet);
      const SpanParams params = Type::params(format, slab, first * format.spans() / kSlabColumns, own_row);
      // `code_at`, spelt so that the compiler sees that an octet's bytes lie at fixed distances.
      const int first_byte = byte_of_column(first % kPanelColumns);
      Octet values;
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        const int code =
            Type::code(slab, own_row / 2, first / kPanelColumns, first_byte + byte_of_column(i), own_row % 2);
        values.at[i] = Type::exact(format, code, params) * row_scale;
      }
      use(first, values);
    }
  }
};

}  // namespace tw
