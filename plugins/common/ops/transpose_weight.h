// Decodes a weight, with its Ortho stream, into its dense transpose. The gradient of x is a product with that.
#pragma once

#include "common/weight_types/ortho_layout.h"
#include "common/weight_types/weight_view.h"

namespace tw {

struct TransposeWeightSpec {};

// For one part of a weight.
struct TransposeWeightCall {
  WeightView view;
  OrthoStream ortho;
  Matrix to;                        // [K, the part's rows]
  float bound = 0;                  // Of all parts, without the stream.
  float* inverse_factor = nullptr;  // If it is set, the weights are scaled into FP16's range, and it is told how.
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE int slabs() const { return ceil_div(view.layout.packed_k, kSlabColumns); }
};

// One slab's way through a tile of floats, in three steps. Each step is cut into items for a number of threads.
class SlabTransposer {
 public:
  // So many items take turns at the octets of a row or a column. With that and this pitch, a warp meets no bank
  // conflict either way.
  static constexpr int kSharers = 4;
  using Tile = float[kSlabRows][kSlabColumns + 1];

  TW_HOST_DEVICE SlabTransposer(const TransposeWeightCall& call, int block, int slab, int thread, int threads)
      : call_(call), block_(block), slab_(slab), thread_(thread), threads_(threads) {}

  TW_HOST_DEVICE void decode(Tile& tile) const {
    TW_NO_UNROLL
    for (int item = thread_; item < rows() * kSharers; item += threads_) {
      const int row = item / kSharers;
      const int first = slab_ * kSlabColumns + item % kSharers * kOctet;
      call_.view.for_each_octet<kSharers * kOctet>(block_ * kSlabRows + row, first, [&](int column, Octet values) {
        TW_UNROLL
        for (int i = 0; i < kOctet; ++i) tile[row][column + i] = values.at[i];
      });
    }
  }

  TW_HOST_DEVICE void correct(Tile& tile) const {
    const OrthoStream& ortho = call_.ortho;
    if (ortho.cells == nullptr) return;
    const uint32_t* cell = ortho.cell(block_, slab_);
    for (int band = 0; band < kSlabBands; ++band) {
      const Range entries = OrthoStream::entries(cell, band);
      for (int i = thread_; i < entries.count; i += threads_) {
        const uint32_t* bits = ortho.entry(cell, entries.first + i);
        const OrthoEntry entry{*bits};
        tile[band * kBandRows + entry.row()][entry.column()] += ortho.alpha.get() * ortho.value(bits);
      }
    }
  }

  TW_HOST_DEVICE void store(const Tile& tile) const {
    float factor = 1;
    if (call_.inverse_factor != nullptr) {
      factor = factor_into_f16(call_.bound + fabsf(call_.ortho.alpha.get()) * call_.ortho.largest);
      if (block_ == 0 && slab_ == 0 && thread_ == 0) *call_.inverse_factor = 1 / factor;
    }
    // Instructions bound this step, and most slabs need few of the general case's.
    const bool is_plain = rows() == kSlabRows && !call_.view.layout.gated && call_.to.vectorizable;
    if (is_plain && call_.to.type == ValueType::kF16) {
      store_plain<ValueType::kF16>(tile, factor);
    } else if (is_plain && call_.to.type == ValueType::kBf16) {
      store_plain<ValueType::kBf16>(tile, factor);
    } else {
      store_any(tile, factor);
    }
  }

 private:
  template <ValueType kType>
  TW_HOST_DEVICE void store_plain(const Tile& tile, float factor) const {
    for_each_column([&](int column, int to_row, int first_octet) {
      uint16_t* to = static_cast<uint16_t*>(call_.to.data) + to_row * call_.to.row_stride + block_ * kSlabRows;
      TW_UNROLL
      for (int turn = 0; turn < kSlabRows; turn += kSharers * kOctet) {
        const int first = first_octet * kOctet + turn;
        Octet values;
        TW_UNROLL
        for (int i = 0; i < kOctet; ++i) values.at[i] = tile[first + i][column] * factor;
        store_words(to + first, pack_octet<kType>(values));
      }
    });
  }

  TW_HOST_DEVICE void store_any(const Tile& tile, float factor) const {
    const WeightLayout& layout = call_.view.layout;
    // A gated weight's rows alternate, so neighbours in its sources are two apart.
    const int step = layout.gated ? 2 : 1;
    for_each_column([&](int column, int to_row, int first_octet) {
      TW_NO_UNROLL
      for (int octet = first_octet; octet < kSlabRows / kOctet; octet += kSharers) {
        const int first = layout.gated ? octet % 4 * 2 * kOctet + octet / 4 : octet * kOctet;
        const int count = min_of(kOctet, (rows() - first + step - 1) >> (step - 1));
        if (count <= 0) continue;
        Octet values;
        TW_UNROLL
        for (int i = 0; i < kOctet; ++i) values.at[i] = i < count ? tile[first + i * step][column] * factor : 0;
        const int to_column = layout.source_row(block_ * kSlabRows + first);
        store_octet(call_.to.at_octet(to_row, to_column), to_row, to_column, count, values);
      }
    });
  }

  // This thread's, but for padding: each with its row of the transpose, and the thread's first octet in it.
  template <typename Use>
  TW_HOST_DEVICE void for_each_column(const Use& use) const {
    TW_NO_UNROLL
    for (int item = thread_; item < kSlabColumns * kSharers; item += threads_) {
      const int column = item / kSharers;
      const int to_row = call_.view.layout.source_column(call_.view.column_map, slab_ * kSlabColumns + column);
      if (to_row >= 0) use(column, to_row, item % kSharers);
    }
  }

  [[nodiscard]] TW_HOST_DEVICE int rows() const { return min_of(kSlabRows, call_.view.layout.n - block_ * kSlabRows); }

  const TransposeWeightCall& call_;
  int block_;
  int slab_;
  int thread_;
  int threads_;
};

}  // namespace tw
