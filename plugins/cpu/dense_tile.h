// Multiplies a tile of a dense weight, in the two ways of strip.h.
#pragma once

#include "cpu/strip.h"

namespace tw::cpu {

// Four rows of a dense weight. Those past N repeat the last.
template <typename Isa, ValueType kType>
class DenseRows {
 public:
  DenseRows(const WeightLayout& weight, const Matrix& dense, int first_row)
      : k_(weight.k), stride_(dense.column_stride) {
    for (int row = 0; row < 2 * kDecodedRows; ++row) {
      const int64_t source = weight.source_row(std::min(first_row + row, weight.n - 1));
      rows_[row] = static_cast<const uint8_t*>(dense.data) + source * dense.row_stride * size_of(kType);
    }
  }

  // As a SlabDecoder's, but for any columns. Those past K become zeros.
  template <typename Use>
  void decode(Range columns, const Use& use) const {
    const int existing = std::min(columns.count, k_ - columns.first);
    int i = 0;
    for (; stride_ == 1 && (i + 1) * Isa::kLanes <= existing; ++i) {
      const int column = columns.first + i * Isa::kLanes;
      Isa::template times<kDecodedRows>([&](int row) {
        prefetch(rows_[kDecodedRows + row] + column * size_of(kType));
        use(row, i, load_floats<Isa>(rows_[row], column, kType));
      });
    }
    for (; i * Isa::kLanes < columns.count; ++i) {
      const int64_t first = (columns.first + i * Isa::kLanes) * stride_;
      float values[kDecodedRows][Isa::kLanes] = {};
      for (int lane = 0; lane < std::min(Isa::kLanes, existing - i * Isa::kLanes); ++lane) {
        for (int row = 0; row < kDecodedRows; ++row)
          values[row][lane] = load_float(rows_[row], first + lane * stride_, kType);
      }
      Isa::template times<kDecodedRows>([&](int row) { use(row, i, load_vector<Floats<Isa>>(values[row])); });
    }
  }

 private:
  int k_;
  int64_t stride_;
  const uint8_t* rows_[2 * kDecodedRows];  // These four, and the next ones, which are fetched meanwhile.
};

template <typename Isa, ValueType kType>
void multiply_dense(const LinearCall& call, const Tile& tile, Sums& sums) {
  using Kind = FloatKind<Isa>;
  const WeightLayout weight = call.weight;
  const Matrix dense = call.dense.of_batch(tile.batch);
  const int block_row = tile.row_block * kSlabRows;
  const int rows = std::min(kSlabRows, weight.n - block_row);
  if (kHasTokenLoops<Isa> && tile.tokens == 1) {
    for (int first_row = 0; first_row < rows; first_row += kDecodedRows) {
      const DenseRows<Isa, kType> own(weight, dense, block_row + first_row);
      for_each_range(weight.packed_k, kStripColumns, [&](Range columns) {
        Floats<Isa> partial[kDecodedRows] = {};
        own.decode(columns, [&, x = tile.x + columns.first](int row, int vector, const Floats<Isa>& weights) {
          Isa::add_products(weights, load_x<Kind>(x, vector), partial[row]);
        });
        add_totals(lane_sums(partial), &sums[0][first_row]);
      });
    }
    return;
  }
  Strip<Kind, Isa> strip;
  for_each_range(weight.packed_k, kStripColumns, [&](Range columns) {
    for (int first_row = 0; first_row < rows; first_row += kDecodedRows) {
      DenseRows<Isa, kType>(weight, dense, block_row + first_row)
          .decode(columns,
                  [&](int row, int vector, const Floats<Isa>& weights) { strip.weights[vector][row] = weights; });
      strip.multiply(tile, columns, first_row, sums);
    }
  });
}

}  // namespace tw::cpu
