// Packed weights pass through host memory in pieces, so that a large one needs no second copy there.
#pragma once

#include <algorithm>

#include "common/weight_types/weight_layout.h"

namespace tw {

// More threads than this only compete for the memory bus.
inline int transfer_threads(int threads, int64_t rows) {
  return static_cast<int>(std::min<int64_t>({threads, 16, ceil_div<int64_t>(rows, kSlabRows)}));
}

inline int units_per_piece(int64_t unit_bytes, int units) {
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  return static_cast<int>(std::clamp<int64_t>(kPieceBytes / unit_bytes, 1, units));
}

inline int blocks_per_piece(const WeightLayout& layout) {
  return units_per_piece(layout.block_bytes(), layout.row_blocks());
}

}  // namespace tw
