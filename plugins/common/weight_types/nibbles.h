// Codes of four bits in a slab. They lie in the order in which a warp's threads need them for an MMA, so a thread loads
// 16 bytes for each panel and shuffles nothing.
#pragma once

#include <span>

#include "common/weight_types/slab.h"

namespace tw {

inline constexpr int kPanelBytes = kBandRows * kPanelColumns / 2;  // Of one band.

// Where the 64 bytes of rows 2 x `pair` and 2 x `pair` + 1 in one panel start. Each byte holds one column: the even
// row in its low nibble, the odd row in its high one.
TW_HOST_DEVICE constexpr int pair_offset(int pair, int panel) {
  return (pair / 8 * 2 + panel) * kPanelBytes + pair % 8 * kPanelColumns;
}

// The panel column that one of those 64 bytes holds. A word has two neighbouring columns of two steps, so that one
// mask gives a register of a 16-bit MMA's A fragment, and one byte permutation of two words gives an INT8 MMA's.
TW_HOST_DEVICE constexpr int column_of_byte(int byte) {
  const int thread = byte / 16;
  const int word = byte / 4 % 4;
  const int step = word % 2 * 2 + byte % 2;
  return step * kStepColumns + word / 2 * 8 + thread * 2 + byte / 2 % 2;
}

// The inverse.
TW_HOST_DEVICE constexpr int byte_of_column(int column) {
  const int step = column / kStepColumns;
  return column % 8 / 2 * 16 + (column / 8 % 2 * 2 + step / 2) * 4 + column % 2 * 2 + step % 2;
}

// The part of a weight type's traits that concerns its codes.
struct Nibbles {
  static constexpr int kCodeBits = 4;
  static constexpr int kCodeBytes = kSlabRows * kSlabColumns / 2;

  // `byte` counts in the order of `column_of_byte`, and `row` within the pair.
  TW_HOST_DEVICE static int code(const uint8_t* slab, int pair, int panel, int byte, int row) {
    return slab[pair_offset(pair, panel) + byte] >> (row * 4) & 15;
  }

  // Packs rows 2 x `pair` and 2 x `pair` + 1 into all slabs of a row block. The rows come with a byte for each code,
  // and `even` is overwritten. `columns` has each packed column's index in them.
  static void pack_codes(std::span<uint8_t> even, const uint8_t* __restrict odd, std::span<const int32_t> columns,
                         int pair, uint8_t* slabs, int64_t slab_bytes) {
    uint8_t* __restrict both = even.data();
    for (size_t i = 0; i < even.size(); ++i) both[i] |= static_cast<uint8_t>(odd[i] << 4);
    for (int panel = 0; panel < std::ssize(columns) / kPanelColumns; ++panel) {
      const int32_t* own = &columns[panel * kPanelColumns];
      uint8_t* to = slabs + panel / 2 * slab_bytes + pair_offset(pair, panel % 2);
      TW_HOST_UNROLL(64)
      for (int byte = 0; byte < kPanelColumns; ++byte) to[byte] = both[own[column_of_byte(byte)]];
    }
  }
};

}  // namespace tw
