// What a linear plan's workspace holds. Plain host code: it needs no GPU.
#pragma once

#include <algorithm>

#include "common/interface/plugin.h"
#include "common/weight_types/slab.h"

namespace tw::gpu {

inline constexpr int64_t kStagedBytes = int64_t{32} << 20;  // Of an operand at once, about.

// One operand's part of the workspace, and how its rows get there.
struct StagingArea {
  ValueType type{};
  ValueType rounding{};
  bool scales_rows = false;
  bool scales_blocks = false;
  int scales_each = 1;  // They lie as [block of columns][row].
  int rows = 0;
  int64_t offset = 0;
  int64_t matrix_bytes = 0;

  void reserve(int64_t most_rows, int columns, int step = kPieceRows) {
    const int64_t row_bytes = int64_t{columns} * size_of(type);
    const int64_t fitting = std::max<int64_t>(kStagedBytes / row_bytes / step, 1) * step;
    rows = static_cast<int>(std::min(most_rows, fitting));
    matrix_bytes = rows * row_bytes;
  }
  [[nodiscard]] int64_t end() const {
    return round_up<int64_t>(offset + matrix_bytes + (scales_rows ? int64_t{rows} * scales_each * 4 : 0),
                             kWorkspaceAlignment);
  }
};

}  // namespace tw::gpu
