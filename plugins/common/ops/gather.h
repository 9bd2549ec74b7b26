// Gathers rows of a tw_weight, and decodes them exactly. Rows of a tensor are a strided copy.
#pragma once

#include "common/util/indices.h"
#include "common/weight_types/weight_view.h"

namespace tw {

struct GatherSpec {};

// For one part of a weight, and at least one index. It writes the rows of y whose indices fall in that part. The first
// part also answers those that fall outside the weight.
struct GatherCall {
  WeightView view;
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
    const WeightLayout& weight = view.layout;
    const int64_t index = indices.at(token);
    Octet values{};
    if (index >= first_row && index - first_row < weight.n) {
      // The inverse of the layout's `source_row`.
      const auto row = static_cast<int>(index - first_row);
      values = view.octet(weight.gated ? 2 * row - (row >= weight.n / 2 ? weight.n - 1 : 0) : row, column);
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
      const int source = view.column_map[column + i];
      if (source >= 0) store_float(y.data, token * y.row_stride + source * y.column_stride, y.type, values.at[0]);
      shift_in(values, 0);
    }
  }
};

}  // namespace tw
