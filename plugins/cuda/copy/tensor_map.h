// The host's half of TmaAtom.
#pragma once

#include <cuda.h>

#include "common/matrix.h"

namespace tw::gpu {

inline constexpr int kTmaTileColumns = 64;

// Whether TMA can read or write this matrix in place.
bool suits_tma(const Matrix& matrix, int rows, int columns);

// Describes a 16-bit matrix for copies of `tiles` neighbouring tiles, each of `tile_rows` rows of 128 bytes. For more
// than one, the rows are folded into a third dimension, so they must end, and each copy start, where a tile does.
// A map holds the address, so each run makes its own.
CUtensorMap make_tensor_map(const Matrix& matrix, int rows, int columns, int tile_rows, int tiles = 1);

}  // namespace tw::gpu
