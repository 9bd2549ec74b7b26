// Makes the tensor maps through which TmaAtom copies tiles.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "common/util/matrix.h"
#include "cuda/copy/tensor_map.h"

namespace tw::gpu {

struct MapDimension {
  int64_t extent;
  int box;
  int64_t bytes;  // From one index to the next.
};
inline constexpr int kMapRank = 4;
using MapDimensions = std::array<MapDimension, kMapRank>;

// A map of 16-bit elements, with the innermost dimension first.
CUtensorMap encode_map(void* data, const MapDimensions& dimensions);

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
