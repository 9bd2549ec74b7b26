// How the host describes the device and the operands to both portable GEMM kernels.
#pragma once

#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/portable/selector.h"
#include "cuda/gemm/shared/gemm.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {

// The kernels of a manifest that one plan may use.
struct PortableKernels {
  PortableKernels(const GpuDevice& device, const LinearSpec& spec, int family,
                  std::span<const ManifestEntry<Tile>> manifest)
      : selector(spec, family, tiles_of(manifest),
                 {.processors = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                  .shared_per_processor = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                  .shared_per_block = device.shared_per_block()}) {
    for (const PortableSelection& choice : selector.choices())
      by_index.try_emplace(choice.index, device, manifest[choice.index].kernel, device.shared_per_block());
  }

  PortableSelector selector;
  std::map<int, Kernel> by_index;
};

inline bool suits_async_copies(const Operand& operand) {
  constexpr int64_t kMaxStride = 1 << 22;  // A tile's offsets have 32 bits.
  return operand.matrix.vectorizable && std::abs(operand.matrix.row_stride) <= kMaxStride &&
         operand.columns * size_of(operand.matrix.type) % 16 == 0 && operand.lead == 0;
}

inline PortableRows rows_of(const Operand& operand, int rows_in_a_step) {
  return {.data = operand.matrix.data,
          .batch_bytes = operand.matrix.batch_bytes,
          .stride = static_cast<int32_t>(operand.matrix.row_stride * rows_in_a_step),
          .rows = operand.rows,
          .columns = operand.columns,
          .first = operand.first,
          .factors = operand.factors};
}

// `rounding` is that of the weights.
inline PortableParams product_params(const Piece& piece, const Tile& tile, ComputeType rounding) {
  const WeightLayout& weight = piece.weight;
  const Operand& dense = piece.dense;
  const bool patched = piece.ortho.cells != nullptr && tile.patches();
  PortableParams params{.x = rows_of(piece.x.in_pairs(), 1),
                        .packed = piece.packed,
                        .block_bytes = weight.block_bytes(),
                        .slab_bytes = weight.slab_bytes(),
                        .slabs = weight.slabs(),
                        .part_slabs = weight.slabs(),
                        .row_blocks = weight.row_blocks(),
                        .token_tiles = ceil_div(piece.x.rows, tile.tokens),
                        .stage_bytes = tile.stage_bytes(weight.slab_bytes()),
                        .rounding = element_of(rounding),
                        .decode = plan_decode(weight, rounding, patched),
                        .correction = piece.correction(patched ? patch_limit(weight, rounding) : 0),
                        .row_bounds = weight.row_bounds(piece.packed),
                        .x_scales = piece.x.scales,
                        .dense = rows_of(dense, dense.in_halves ? 1 : 2),
                        .second_row = dense.matrix.row_stride * (dense.in_halves ? dense.rows / 2 : 1),
                        .epilogue = piece.epilogue};
  if (piece.x.factors.data != nullptr) std::swap(params.weight_factor, params.decode.inverse_range_factor);
  return params;
}

}  // namespace tw::gpu
