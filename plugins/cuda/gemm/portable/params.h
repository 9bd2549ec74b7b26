#pragma once

#include "common/ops/epilogue.h"
#include "common/ops/row_scales.h"
#include "cuda/gemm/ortho/correction.h"
#include "cuda/gemm/shared/grouped_work.h"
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

// The parameter of a portable kernel.
struct PortableParams {
  PortableRows x;
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t slabs;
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
};

struct GroupedPortableParams {
  GroupedWork work;
  PortableParams gemm;  // It has no epilogue.
};

}  // namespace tw::gpu
