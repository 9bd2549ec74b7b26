#pragma once

#include "common/epilogue.h"
#include "cuda/mma/decode_plan.h"

namespace tw::gpu {

// The parameter of a tiled kernel. Block b has the token tile b mod `token_tiles`, so neighbours share their weights.
struct TiledParams {
  const void* x;
  int32_t x_row_stride;
  int32_t x_rows;
  int32_t x_columns;
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t slabs;
  int32_t row_blocks;
  int32_t token_tiles;
  int32_t stage_bytes;
  int32_t first_token;       // The row of y for row 0 of x.
  FloatType rounding;        // Of the weights.
  bool plain;                // The epilogue adds a bias per column at most, and y has the type of x.
  const float* row_factors;  // By which the rows of x were divided, if they were.
  DecodePlan decode;
  Epilogue epilogue;
};

}  // namespace tw::gpu
