// A warp's codes in one slab, as a 16-bit MMA takes them.
#pragma once

#include "common/weight_layout.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;

// A row of words for each panel, four of them a thread.
using BandTile = SharedTile<const uint32_t, kSlabColumns / kPanelColumns, kPanelBytes / 4>;
using BandCopy = TiledCopy<VectorAtom<uint32_t, 4>, Layout<1, 32>, Layout<BandTile::kRows, 1>>;
using PanelCodes = BandCopy::Atom::Value;

// Register `i` of a step's A fragment comes from this one of the four words: from this byte, and the one two on.
TW_HOST_DEVICE constexpr int fragment_word(int step, int i) { return i / 2 * 2 + step / 2; }
TW_HOST_DEVICE constexpr int fragment_byte(int step) { return step % 2; }

}  // namespace tw::gpu
