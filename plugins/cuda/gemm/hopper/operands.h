// How the host describes the device and the operands to both Hopper GEMM kernels.
#pragma once

#include "cuda/gemm/hopper/heuristic.h"
#include "cuda/gemm/hopper/params.h"
#include "cuda/gemm/shared/gemm.h"
#include "cuda/runtime/tiled_matrix.h"

namespace tw::gpu {

// Without those of clusters.
inline GpuLimits processor_limits(const GpuDevice& device) {
  return {.processors = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_per_processor = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)};
}

inline bool suits_tma(const Operand& operand) {
  if (is_quantized(operand.matrix.type) && (operand.columns % 2 != 0 || operand.lead % 16 != 0)) return false;
  return suits_tma(operand.in_pairs().matrix, operand.rows, operand.in_pairs().columns);
}

// A stage's x comes in one copy where it can, or in two halves if blocks share it.
inline TiledMatrix tile_x(const Operand& x, int batches, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  TiledMatrix tiled{x.matrix, x.rows, x.columns, batches, tile.tokens};
  if (schedule.share > 1) {
    tiled.tile_rows = tile.tokens * tile.panels() / 2;
  } else if (x.columns % kTmaTileColumns == 0 && x.lead % kTmaTileColumns == 0) {
    tiled.tiles = tile.panels() * schedule.k_groups();
  }
  return tiled;
}

// What the loader of weights and the main loops read. With `patches` the decoders add the Ortho stream.
inline WgmmaParams product_params(const Piece& piece, ComputeType compute, const WgmmaSchedule& schedule, int batches,
                                  bool patches) {
  const WeightLayout& weight = piece.weight;
  const TiledMatrix dense{piece.dense.matrix, weight.n, piece.dense.columns,  batches,
                          kSlabRows,          1,        piece.dense.in_halves};
  return {.dense = weight.dense() ? dense.map() : CUtensorMap{},
          .packed = piece.packed,
          .row_bounds = weight.row_bounds(piece.packed),
          .block_bytes = weight.block_bytes(),
          .slab_bytes = weight.slab_bytes(),
          .row_blocks = weight.row_blocks(),
          .schedule = schedule,
          .dense_shape = dense.shape(),
          .lead = piece.x.in_pairs().lead,
          .first_token = piece.x.first,
          .first_row = piece.dense.first,
          .decode = plan_decode(weight, compute, patches),
          .correction = piece.correction(patch_limit(weight, compute)),
          .x_scales = piece.x.scales,
          .epilogue = piece.epilogue,
          .dense_factors = piece.dense.factors};
}

}  // namespace tw::gpu
