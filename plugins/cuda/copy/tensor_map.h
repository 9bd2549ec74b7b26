// The host's half of TmaAtom.
#pragma once

#include <cuda.h>

#include "common/matrix.h"

namespace tw::gpu {

// Whether TMA can read this matrix in place.
bool suits_tma(const Matrix& matrix, int rows, int columns);

// Describes a 16-bit matrix for tiles of `tile_rows` rows of 128 bytes. A map holds the address, so each run makes one.
CUtensorMap make_tensor_map(const Matrix& matrix, int rows, int columns, int tile_rows);

}  // namespace tw::gpu
