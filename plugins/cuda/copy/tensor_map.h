// The host's half of TmaAtom.
#pragma once

#include <cuda.h>

#include "common/util/matrix.h"

namespace tw::gpu {

inline constexpr int kTmaTileColumns = 64;

// What a map's third dimension is used for. Its fourth is the batch.
enum class Fold : uint8_t {
  kNone,
  kPanels,  // One copy brings several neighbouring tiles. Rows must end, and each copy start, where a tile does.
  kHalves   // A tile's rows come in turn from the matrix's first and second half.
};

// What a kernel must know of a map, which it cannot read.
struct MapShape {
  Fold fold = Fold::kNone;
  bool batched = false;
};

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
