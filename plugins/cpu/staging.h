// Stages rows of x rounded as the mode asks and in the weight's own column order.
#pragma once

#include "cpu/tile.h"

namespace tw::cpu {

// Rows of x that are staged at once, which bounds the workspace.
inline constexpr int kStagedRows = 4 * kTileTokens;

// One cache line more than the row, so that rows of a power-of-two length do not compete for the same cache sets.
// In mode a8 it holds the row's scale.
inline int64_t staged_pitch(int64_t columns) { return columns + 16; }

template <typename Isa>
void stage_row(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged);

}  // namespace tw::cpu
