// The packed Ortho stream, which the dispatcher writes and every plugin reads. docs/architecture.md gives the reasons.
//
// Each slab has a cell of `cell_words` words: a header, then its entries in the order of band and position. Those that
// do not fit lie in the overflow, after the cells. Then come each row's largest magnitude and, if needed, the tails.
#pragma once

#include <cmath>

#include "common/util/range.h"
#include "common/weight_types/int8_grid.h"

namespace tw {

// Indices count a cell's words, and go on past its end into the overflow.
struct CellHeader {
  // The byte offsets of a band's first and last entry, if there are up to 32 and the cell holds them all. Else the last
  // is that of `nothing`, and so is the first if there are none, or it is `kCrowded`.
  struct alignas(4) Band {
    static constexpr uint16_t kCrowded = 0x8000;

    uint16_t first;
    uint16_t last;
  };

  Band bands[kSlabBands];
  uint16_t ends[kSlabBands];  // Of each band's indices, which start where the last band's end.
  uint32_t overflow;          // Turns an index into one of the overflow.
  uint32_t nothing;           // An entry of 0.
};
inline constexpr int kCellHeaderWords = sizeof(CellHeader) / 4;
inline constexpr int kMaxCellWords = 256;

// An FP32 value whose last 11 bits, its tail, have given way to its position in a band. FP16 and BF16 have no tail.
struct OrthoEntry {
  static constexpr uint32_t kPositionMask = 0x7FF;

  uint32_t bits = 0;

  // The index of a 16-bit weight among 8 x 8 matrices, in the order of an MMA's A fragments.
  TW_HOST_DEVICE static constexpr uint32_t position_of(int row, int column) {
    return column / 8 * 128 + row % 2 * 64 + row / 2 * 8 + column % 8;
  }
  [[nodiscard]] TW_HOST_DEVICE int position() const { return static_cast<int>(bits & kPositionMask); }
  // The same for bytes, of which a matrix has 16 in a row.
  [[nodiscard]] TW_HOST_DEVICE int byte_position() const {
    return static_cast<int>((bits & 0x707) | (bits & 0x78) << 1 | (bits & 0x80) >> 4);
  }
  // In its low four bits.
  [[nodiscard]] TW_HOST_DEVICE int mma_row() const { return static_cast<int>(bits >> 3); }
  [[nodiscard]] TW_HOST_DEVICE int pair() const { return static_cast<int>(bits >> 3 & 7); }
  [[nodiscard]] TW_HOST_DEVICE int row_in_pair() const { return static_cast<int>(bits >> 6 & 1); }
  [[nodiscard]] TW_HOST_DEVICE int row() const { return 2 * pair() + row_in_pair(); }
  [[nodiscard]] TW_HOST_DEVICE int column() const { return static_cast<int>((bits >> 4 & 0x78) | (bits & 7)); }
  // The column again, as a panel and a byte in one of its 16-bit rows.
  [[nodiscard]] TW_HOST_DEVICE int panel() const { return static_cast<int>(bits >> 10 & 1); }
  [[nodiscard]] TW_HOST_DEVICE int panel_byte() const {
    return static_cast<int>((bits >> 3 & 0x70) | (bits << 1 & 0xE));
  }
  [[nodiscard]] TW_HOST_DEVICE float head() const { return bits_as<float>(bits & ~kPositionMask); }
};

// The largest entry that a kernel adds to its weight before it multiplies, in the unit of what it multiplies.
inline float patch_limit(const WeightLayout& weight, ComputeType compute) {
  if (compute == ComputeType::kInt8) return kLargestInt8Patch;
  const float largest = compute == ComputeType::kF16 ? 65000.0F : 3.3e38F;
  return std::fmax(largest - (weight.scales_rows(compute) ? kScaledBoundLimit : weight.bound), 0.0F);
}

// A stream in memory, and one run's alpha. Without one, `cells` is null.
struct OrthoStream {
  const uint32_t* cells = nullptr;
  const uint32_t* overflow = nullptr;
  const float* row_maxima = nullptr;
  const uint16_t* tails = nullptr;  // One for each word from `cells` on; null if all are 0.
  int32_t cell_words = 0;
  int32_t slabs = 0;  // In a row block.
  float largest = 0;
  Scalar<float> alpha{1.0F};

  [[nodiscard]] TW_HOST_DEVICE const uint32_t* cell(int block, int slab) const {
    return cells + (int64_t{block} * slabs + slab) * cell_words;
  }
  // `cell` may be a copy, here and in the next three.
  TW_HOST_DEVICE static const CellHeader& header(const uint32_t* cell) {
    return *reinterpret_cast<const CellHeader*>(cell);
  }
  TW_HOST_DEVICE static Range entries(const uint32_t* cell, int band) {
    const int first = band == 0 ? kCellHeaderWords : header(cell).ends[band - 1];
    return {first, header(cell).ends[band] - first};
  }
  [[nodiscard]] TW_HOST_DEVICE const uint32_t* spilled(const uint32_t* cell, int index) const {
    return overflow + (header(cell).overflow + index);
  }
  [[nodiscard]] TW_HOST_DEVICE const uint32_t* entry(const uint32_t* cell, int index) const {
    return index < cell_words ? cell + index : spilled(cell, index);
  }
  [[nodiscard]] TW_HOST_DEVICE float value(const uint32_t* entry) const {
    return bits_as<float>((*entry & ~OrthoEntry::kPositionMask) | (tails != nullptr ? tails[entry - cells] : 0));
  }

  // Calls `visit(row in the block, packed column, head, value)` for each entry of a row block.
  template <typename Visit>
  void for_each_entry(int block, const Visit& visit) const {
    for (int i = 0; i < slabs * kSlabBands; ++i) {
      const uint32_t* own = cell(block, i / kSlabBands);
      const Range range = entries(own, i % kSlabBands);
      for (int index = range.first; index < range.first + range.count; ++index) {
        const OrthoEntry found{*entry(own, index)};
        visit(i % kSlabBands * kBandRows + found.row(), i / kSlabBands * kSlabColumns + found.column(), found.head(),
              value(entry(own, index)));
      }
    }
  }

  // Of a packed row, in mode a8.
  [[nodiscard]] Int8Grid grid(const float* row_bounds, int row) const {
    return {row_bounds[row], cells != nullptr ? std::abs(alpha.get()) * row_maxima[row] : 0};
  }
  // What mode a8 adds to a weight for an entry.
  [[nodiscard]] float on_grid(const Int8Grid& grid, float head, float value) const {
    const float steps = head * grid.patch_factor(alpha.get());
    return std::abs(steps) <= kLargestInt8Patch ? std::nearbyint(steps) * grid.step : alpha.get() * value;
  }
};

struct OrthoLayout {
  int32_t row_blocks = 0;
  int32_t slabs = 0;
  int32_t cell_words = 0;  // A multiple of 4.
  int32_t overflow_words = 0;
  float largest = 0;
  bool has_tails = false;

  [[nodiscard]] int64_t overflow_word() const { return int64_t{row_blocks} * slabs * cell_words; }
  [[nodiscard]] int64_t maxima_word() const { return overflow_word() + round_up(overflow_words, 4); }
  [[nodiscard]] int64_t tails_word() const { return maxima_word() + int64_t{row_blocks} * kSlabRows; }
  [[nodiscard]] int64_t bytes() const { return 4 * tails_word() + (has_tails ? 2 * maxima_word() : 0); }

  [[nodiscard]] OrthoStream stream(const void* memory, Scalar<float> alpha) const {
    const auto* words = static_cast<const uint32_t*>(memory);
    return {.cells = words,
            .overflow = words + overflow_word(),
            .row_maxima = reinterpret_cast<const float*>(words + maxima_word()),
            .tails = has_tails ? reinterpret_cast<const uint16_t*>(words + tails_word()) : nullptr,
            .cell_words = cell_words,
            .slabs = slabs,
            .largest = largest,
            .alpha = alpha};
  }
};

}  // namespace tw
