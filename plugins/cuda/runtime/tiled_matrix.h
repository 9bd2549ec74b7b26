// Makes the tensor maps through which TmaAtom copies tiles.
#pragma once

#include <cuda.h>

#include "common/util/matrix.h"
#include "cuda/copy/tensor_map.h"

namespace tw::gpu {

// Whether TMA can read or write this matrix in place.
bool suits_tma(const Matrix& matrix, int rows, int columns);

// A 16-bit matrix, for copies of `tiles` tiles, each of `tile_rows` rows of 128 bytes.
struct TiledMatrix {
  Matrix matrix;
  int rows;
  int columns;
  int batches;
  int tile_rows;
  int tiles = 1;
  bool in_halves = false;

  [[nodiscard]] MapShape shape() const;
  // A map holds the address, so each run makes its own.
  [[nodiscard]] CUtensorMap map() const;
};

}  // namespace tw::gpu
