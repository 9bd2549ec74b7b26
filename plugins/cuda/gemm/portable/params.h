#pragma once

#include "common/ops/epilogue.h"
#include "common/ops/row_scales.h"
#include "cuda/gemm/ortho/correction.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/gemm/shared/row_factors.h"
#include "cuda/weight_types/decode_plan.h"

namespace tw::gpu {

// An operand with contiguous rows.
struct PortableRows {
  const void* data;
  int64_t batch_bytes;
  int32_t stride;  // In elements.
  int32_t rows;
  int32_t columns;
  int32_t first;  // The token or packed weight row that its row 0 is.
  RowFactors factors;

  [[nodiscard]] TW_HOST_DEVICE const void* of_batch(int batch) const {
    return static_cast<const uint8_t*>(data) + batch * batch_bytes;
  }
};

// The sums of blocks that divide K, in the workspace. They lie as [band][chunk of tokens][part of K].
struct PartialSums {
  float* data = nullptr;  // Null if each block has all of K.
  int32_t parts = 1;
  int32_t bands = 0;
  int32_t chunks = 0;  // Of each band.

  [[nodiscard]] TW_HOST_DEVICE ChunkTile tile(int band, int chunk, int part) const {
    return {data + ((band * chunks + chunk) * parts + part) * kChunkFloats};
  }
};

// The parameter of a portable kernel.
struct PortableParams {
  PortableRows x;
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t slabs;
  int32_t part_slabs;  // That a block takes. The grid's y is its part of K.
  int32_t row_blocks;
  int32_t token_tiles;
  int32_t stage_bytes;
  ValueType rounding;  // Of the weights.
  bool plain;          // Whether kPlainPath can do the epilogue.
  DecodePlan decode;
  Correction correction;
  const float* row_bounds;
  RowScales x_scales;
  PortableRows dense;  // Its stride leads from one pair of packed rows to the next,
  int64_t second_row;  // and this from a pair's first row to its second.
  Epilogue epilogue;
  float weight_factor = 1;   // Stands in for `decode.inverse_range_factor` if x has factors, to be applied with them.
  int64_t expert_bytes = 0;  // From one expert's `packed` and `row_bounds` to the next's.
  bool overlaps = false;
  PartialSums partials{};
};

// Adds up the partial sums and runs the epilogue, with the same parameter. Each warp takes a chunk.
inline constexpr int kFinishWarps = 4;
const void* finish_parts_kernel();

}  // namespace tw::gpu
