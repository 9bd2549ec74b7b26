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
  // With this pitch, and items that take 4 octets of 8 lines at a time, a warp meets no bank conflict either way.
  using Tile = float[kSlabRows][kSlabColumns + 1];
  static constexpr int kItems = kSlabRows * kSlabColumns / kOctet;

  TW_HOST_DEVICE SlabTransposer(const TransposeWeightCall& call, int block, int slab, int thread, int threads)
      : call_(call), block_(block), slab_(slab), thread_(thread), threads_(threads) {}

  TW_HOST_DEVICE void decode(Tile& tile) const {
    TW_NO_UNROLL
    for (int item = thread_; item < kItems; item += threads_) {
      const auto [row, octet] = place_of<kSlabRows>(item);
      if (row >= rows()) continue;
      const Octet values = call_.view.octet(block_ * kSlabRows + row, slab_ * kSlabColumns + octet * kOctet);
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) tile[row][octet * kOctet + i] = values.at[i];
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
    const WeightLayout& layout = call_.view.layout;
    float factor = 1;
    if (call_.inverse_factor != nullptr) {
      factor = factor_into_f16(call_.bound + fabsf(call_.ortho.alpha.get()) * call_.ortho.largest);
      if (block_ == 0 && slab_ == 0 && thread_ == 0) *call_.inverse_factor = 1 / factor;
    }
    // A gated weight's rows alternate, so neighbours in its sources are two apart.
    const int step = layout.gated ? 2 : 1;
    TW_NO_UNROLL
    for (int item = thread_; item < kItems; item += threads_) {
      const auto [column, octet] = place_of<kSlabColumns>(item);
      const int first = layout.gated ? octet % 4 * 2 * kOctet + octet / 4 : octet * kOctet;
      const int count = min_of(kOctet, (rows() - first + step - 1) >> (step - 1));
      const int to_row = layout.source_column(call_.view.column_map, slab_ * kSlabColumns + column);
      if (count <= 0 || to_row < 0) continue;
      Octet values;
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) values.at[i] = i < count ? tile[first + i * step][column] * factor : 0;
      const int to_column = layout.source_row(block_ * kSlabRows + first);
      store_octet(call_.to.at_octet(to_row, to_column), to_row, to_column, count, values);
    }
  }

 private:
  struct Place {
    int line;
    int octet;
  };

  template <unsigned kLines>
  TW_HOST_DEVICE static Place place_of(unsigned item) {
    return {static_cast<int>(item / 4 % kLines), static_cast<int>(item / (4 * kLines) * 4 + item % 4)};
  }
  [[nodiscard]] TW_HOST_DEVICE int rows() const { return min_of(kSlabRows, call_.view.layout.n - block_ * kSlabRows); }

  const TransposeWeightCall& call_;
  int block_;
  int slab_;
  int thread_;
  int threads_;
};

}  // namespace tw
