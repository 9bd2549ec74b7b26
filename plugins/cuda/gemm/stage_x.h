// Copies an x that TMA cannot read in place into the workspace: in the compute type and the weight's column order.
#pragma once

#include "common/matrix.h"
#include "common/weight_layout.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

using StagedCopy = TiledCopy<VectorAtom<uint16_t, kOctet>, Layout<1, 128>>;

// The grid is (rows, pieces of StagedCopy::kColumns).
struct StageParams {
  Matrix x;
  int32_t first_row;
  WeightLayout weight;
  const int32_t* column_map;
  uint16_t* staged;  // [rows, packed_k]
  FloatType type;
};

const void* stage_x_kernel();

}  // namespace tw::gpu
