// Copies an x that a kernel cannot read in place into the workspace: in the kernel's type and the weight's order.
#pragma once

#include "common/matrix.h"
#include "common/weight_layout.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

// Of the column map: a thread has the eight columns that it stages.
using StagedCopy = TiledCopy<VectorAtom<int32_t, 4>, Layout<1, 128>, Layout<1, 2>>;

// The grid is (rows, blocks that take turns at pieces of StagedCopy::kColumns).
struct StageParams {
  Matrix x;
  int32_t first_row;
  WeightLayout weight;
  const int32_t* column_map;
  FloatType rounding;
  Matrix staged;  // [rows, packed_k]
  // If set, each row is divided by the power of two, written here, that brings it into FP16's range. That needs the
  // whole row, so a row then has one block.
  float* row_factors;
};

const void* stage_x_kernel();

}  // namespace tw::gpu
