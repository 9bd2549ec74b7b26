// Reads a row block of a packed weight, in host memory.
#pragma once

#include <algorithm>
#include <span>

#include "common/weight_types/int8_grid.h"
#include "weight/squared_error.h"

namespace tw {

struct PackedCode {
  int code;
  SpanParams params;
};

template <PackedType Type>
struct Unpacker {
  WeightLayout layout;
  std::span<const int32_t> column_map;
  const float* row_bounds;

  [[nodiscard]] PackedCode at(const uint8_t* slabs, int row, int column) const {
    return {code_at(slabs, row, column),
            Type::params(layout.scales, slab_of(slabs, column), column % kSlabColumns / layout.scales.span, row)};
  }

  // Calls `visit(packed row, source column, code)` for all but the padding.
  template <typename Visit>
  void for_each(int block, const uint8_t* slabs, const Visit& visit) const {
    for (int row = 0; row < std::min(kSlabRows, layout.n - block * kSlabRows); ++row) {
      for (int first = 0; first < layout.packed_k; first += layout.scales.span) {
        const SpanParams params = at(slabs, row, first).params;
        for (int column = first; column < first + layout.scales.span; ++column) {
          if (column_map[column] >= 0)
            visit(block * kSlabRows + row, column_map[column], PackedCode{code_at(slabs, row, column), params});
        }
      }
    }
  }

  // As the format defines it.
  [[nodiscard]] float exact(int row, const PackedCode& c) const {
    return Type::exact(layout.scales, c.code, c.params) * (layout.scales.by_rows ? row_bounds[row] : 1);
  }

  // Not for a weight with scales by rows, which mode a8 leaves as it is.
  [[nodiscard]] float on_grid(const PackedCode& c, const Int8Grid& grid) const {
    if (Type::kCodeBits == 8)
      return std::nearbyint(static_cast<float>(c.code - c.params.zero) * grid.byte_slope(c.params.scale)) * grid.step;
    return static_cast<float>(grid.span(c.params.scale, c.params.zero, layout.scales.addend(c.params)).at(c.code)) *
           grid.step;
  }

  [[nodiscard]] SquaredError measure_a8(int block, const uint8_t* slabs) const {
    SquaredError sums;
    for_each(block, slabs, [&](int row, int /*column*/, const PackedCode& code) {
      const double weight = exact(row, code);
      const double error = layout.scales.by_rows ? 0 : on_grid(code, {row_bounds[row], 0}) - weight;
      sums = {sums.error + error * error, sums.signal + weight * weight};
    });
    return sums;
  }

 private:
  [[nodiscard]] const uint8_t* slab_of(const uint8_t* slabs, int column) const {
    return slabs + int64_t{column / kSlabColumns} * Type::slab_bytes(layout.scales);
  }
  [[nodiscard]] int code_at(const uint8_t* slabs, int row, int column) const {
    return tw::code_at<Type>(slab_of(slabs, column), row, column % kSlabColumns);
  }
};

}  // namespace tw
