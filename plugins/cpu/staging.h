// Stages rows of x rounded as the mode asks and in the weight's own column order.
#pragma once

#include "cpu/tile.h"

namespace tw::cpu {

// Rows of x that are staged at once, which bounds the workspace.
inline constexpr int kStagedRows = 4 * kTileTokens;

template <typename Isa>
void stage_row(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged);

}  // namespace tw::cpu
