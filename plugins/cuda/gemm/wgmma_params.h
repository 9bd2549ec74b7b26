#pragma once

#include <cuda.h>

#include "common/epilogue.h"
#include "cuda/gemm/wgmma_schedule.h"
#include "cuda/mma/decode_plan.h"

namespace tw::gpu {

// How sums reach y. The first two are for a plain epilogue: a bias per column at most, and y of the compute type.
enum class OutputPath : uint8_t {
  kDirect,  // Threads store them.
  kStaged,  // Threads round them into a stage of the ring, which the copy engine stores during the next tile.
  kGeneral  // They pass through shared memory, in FP32, to the whole epilogue.
};

// The parameter of a wgmma kernel. What its first instructions need stands together.
struct WgmmaParams {
  CUtensorMap x;
  CUtensorMap y;  // For the staged path.
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t row_blocks;
  int32_t early_stages;  // Their weights are requested before the preceding kernel has ended.
  WgmmaSchedule schedule;
  int32_t x_panels;       // In one copy.
  int32_t lead;           // Packed column c multiplies column c - lead of the map.
  int32_t first_token;    // The row of y for row 0 of x's map.
  int32_t output_stages;  // Of the ring, which each tile's output takes after its last slab.
  OutputPath path;
  DecodePlan decode;
  Epilogue epilogue;
};

}  // namespace tw::gpu
