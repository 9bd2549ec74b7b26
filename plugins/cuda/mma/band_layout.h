// A warp's four-bit codes in one slab, as an MMA takes them.
#pragma once

#include "common/weight_types/nibbles.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

inline constexpr int kChunkTokens = 8;  // The N of the smallest MMA.
inline constexpr int kPanelSteps = kPanelColumns / kStepColumns;

// A row of words for each panel, four of them a thread.
using BandTile = SharedTile<const uint32_t, kSlabColumns / kPanelColumns, kPanelBytes / 4>;
using BandCopy = TiledCopy<VectorAtom<uint32_t, 4>, Layout<1, 32>, Layout<BandTile::kRows, 1>>;
using PanelCodes = BandCopy::Atom::Value;

// Register `i` of a step's A fragment comes from this one of the four words: from this byte, and the one two on.
TW_HOST_DEVICE constexpr int fragment_word(int step, int i) { return i / 2 * 2 + step / 2; }
TW_HOST_DEVICE constexpr int fragment_byte(int step) { return step % 2; }

// An 8-bit MMA gives a thread four neighbouring columns of every 16, which lie in two pieces of 8 bytes. Half the
// pairs of rows take the later columns first, and so keep clear of the other half's banks.
TW_HOST_DEVICE constexpr bool takes_later_first(int lane) { return (lane & 8) != 0; }
TW_HOST_DEVICE constexpr int int8_piece_offset(int lane, int turn) {
  return pair_offset(lane / 4, 0) + byte_of_column(lane % 4 * 4 + (takes_later_first(lane) ? 1 - turn : turn) * 2);
}

// Kernels move 8-bit activations in pairs, as 16-bit elements. A slab then has half as many columns and steps.
TW_HOST_DEVICE constexpr int slab_steps(ComputeType type) { return is_quantized(type) ? kPanelSteps : 2 * kPanelSteps; }

template <ComputeType kType>
using Sum = std::conditional_t<kType == ComputeType::kInt8, int32_t, float>;

}  // namespace tw::gpu
