// Copies an x or a dense weight that a kernel cannot read in place into the workspace: in the kernel's type and the
// packed order.
#pragma once

#include "common/matrix.h"
#include "common/weight_layout.h"
#include "cuda/copy/tiled_copy.h"
#include "cuda/gemm/row_factors.h"

namespace tw::gpu {

// Of the column map: a thread has the eight columns that it stages.
using StagedCopy = TiledCopy<VectorAtom<int32_t, 4>, Layout<1, 128>, Layout<1, 2>>;

// The grid is (rows, blocks that take turns at pieces of StagedCopy::kColumns, batches).
struct StageParams {
  Matrix from;
  int32_t first_row;
  bool in_halves;
  WeightLayout weight;
  const int32_t* column_map;
  ValueType rounding;
  Matrix staged;       // [rows, packed_k]
  RowFactors factors;  // They need the whole row, so a row then has one block.
};

const void* staging_kernel();

}  // namespace tw::gpu
