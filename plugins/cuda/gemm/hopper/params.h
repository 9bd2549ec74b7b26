// The Hopper GEMM kernel's parameter, which the host fills for each launch.
#pragma once

#include <cuda.h>

#include "common/ops/epilogue.h"
#include "common/ops/row_scales.h"
#include "cuda/copy/tensor_map.h"
#include "cuda/gemm/hopper/schedule.h"
#include "cuda/gemm/hopper/tile.h"
#include "cuda/gemm/ortho/correction.h"
#include "cuda/gemm/shared/row_factors.h"
#include "cuda/weight_types/decode_plan.h"

namespace tw::gpu {

// How sums reach y. output_paths.h says which epilogues each can do.
enum class OutputPath : uint8_t {
  kDirect,   // Threads store them.
  kStaged,   // Threads round them into a stage of the ring, which the copy engine stores during the next tile.
  kLight,    // Threads take them through their own epilogue, for few tokens.
  kRegular,  // They pass through shared memory, in FP32, to a warpgroup that finishes a line of y at a time.
  kGeneral   // The same, to any epilogue, and each warp on its own.
};

// What an overlapped block asks of L2 while it waits: more of its own slabs, then pieces of the next product's weight.
struct IdleFetch {
  static constexpr int kPieceBytes = 4096;

  int32_t own_end;       // Of the block's slabs.
  int32_t stage_clocks;  // From one request to the next, as is the next.
  int32_t piece_clocks;
  int32_t wanted_pieces;  // By all blocks together.
  uint32_t next_pieces;
  const uint8_t* next;
};

// The parameter of a wgmma kernel. What its first instructions need stands together.
struct WgmmaParams {  // NOLINT(*Padding)
  CUtensorMap x;
  CUtensorMap edge_x;  // For one panel of the edge's tokens.
  CUtensorMap y;       // For the staged path. For the regular one it is the residual's, if that is prefetched.
  CUtensorMap dense;
  const uint8_t* packed;
  const float* row_bounds;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t row_blocks;
  int32_t early_slabs;     // Their weights are requested before any x, and so before the preceding kernel has ended.
  int32_t admitting_slab;  // With whose request a block lets an overlapping successor start.
  // TMA takes four times as long to make up a row as to fetch one. So of the last tile of tokens, if that is the edge,
  // only those that exist are copied. The others' sums are never stored.
  int32_t edge_tile;   // -1 if there is none.
  int32_t edge_bytes;  // Of a stage.
  WgmmaSchedule schedule;
  MapShape x_shape;
  MapShape y_shape;
  MapShape dense_shape;
  int32_t lead;           // Packed column c multiplies column c - lead of the map.
  int32_t first_token;    // The row of y for row 0 of x's map.
  int32_t first_row;      // The packed row for row 0 of the dense weight's.
  int32_t output_stages;  // Of the ring, which each tile's output takes after its last slab.
  int32_t residual_slab;  // With which a tile's residual is asked of L2; -1 if not by the loader.
  OutputPath path;
  // Whether the epilogue has a bias, a residual or a factor. It spares a starting kernel two lines of the parameter,
  // which take about 0.1 us each to read.
  bool adds;
  bool sums_entries;  // Of an Ortho stream, instead of patching the weights.
  bool fetches_idly;
  DecodePlan decode;
  Correction correction;
  RowScales x_scales;  // Of the rows of the map.
  Epilogue epilogue;
  RowFactors dense_factors;
  int64_t expert_bytes = 0;  // From one expert's `packed` and `row_bounds` to the next's.
  IdleFetch idle{};
};

}  // namespace tw::gpu
