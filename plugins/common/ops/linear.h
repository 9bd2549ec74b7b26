// The linear layer, and the quantization of its activations to INT8 or FP8.
#pragma once

#include "common/ops/epilogue.h"
#include "common/ops/row_norm.h"
#include "common/ops/row_scales.h"
#include "common/weight_types/ortho_layout.h"

namespace tw {

struct LinearSpec {
  WeightLayout weight;
  int32_t max_m = 0;  // Of all a run's batches together.
  ComputeType compute = ComputeType::kF32;
  int32_t family = TW_FAMILY_DEFAULT;
  bool scales_blocks = false;  // An FP8 x has, or gets, a scale for each slab. The weight then has no `lead`.
  bool batch_invariant = false;
  const char* kernel = nullptr;  // Valid while planning.
  int32_t batches = 1;           // What runs are expected to bring. Any other number is served too.
  bool normalizes = false;       // Whether runs have a `norm`.
};

// Packed weights that a later run will read.
struct NextWeight {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
};

// One run, of at least one row. The weight has the planned shape and at most its `planned_k` packed columns.
struct LinearCall {
  Matrix x;
  RowScales x_scales;
  RowNorm norm;
  Matrix smoothing;  // One row, if it has data.
  WeightLayout weight;
  const uint8_t* packed = nullptr;
  OrthoStream ortho;
  Matrix dense;
  int32_t batches = 1;
  Epilogue epilogue;
  NextWeight next;
  void* workspace = nullptr;  // Aligned to kWorkspaceAlignment.
  void* stream = nullptr;
  bool overlap = false;
};

struct QuantizeRowsSpec {};

// Of at least one row.
struct QuantizeRowsCall {
  Matrix x;
  RowScales x_scales;
  Matrix smoothing;
  Matrix y;            // INT8 or FP8.
  RowScales y_scales;  // Only FP8's may be by blocks.
  int32_t batches = 1;
  int32_t rows = 0;
  int32_t columns = 0;
  void* stream = nullptr;
  bool overlap = false;
};

}  // namespace tw
