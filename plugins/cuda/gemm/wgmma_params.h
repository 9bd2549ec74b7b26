#pragma once

#include <cuda.h>

#include "common/epilogue.h"
#include "cuda/gemm/wgmma_schedule.h"
#include "cuda/mma/decode_plan.h"

namespace tw::gpu {

// The parameter of a wgmma kernel. What its first instructions need stands together.
struct WgmmaParams {
  CUtensorMap x;
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t row_blocks;
  WgmmaSchedule schedule;
  int32_t lead;         // Packed column c multiplies column c - lead of the map.
  int32_t first_token;  // The row of y for row 0 of the map.
  bool direct;          // The epilogue adds a bias per column at most, and y has the compute type.
  DecodePlan decode;
  Epilogue epilogue;
  int tune[4];
};

}  // namespace tw::gpu
