// Where one weight's parts lie in memory. The dispatcher writes a packed weight this way, and every plugin reads it:
//
//   the slabs, row block by row block
//   a float for each row, padding included, that bounds what its codes can stand for, or else is its one scale
//   if the weight is `gathered`, int32[packed_k]: each packed column's source column, or -1
#pragma once

#include <cmath>
#include <cstdint>

#include "common/weight_types/weight_type.h"

namespace tw {

// Weights that FP16 cannot hold as they are get multiplied by a power of two before they are rounded to it. That puts
// their bound between 2^10 and 2^11, which leaves room for a correction of 30 times as much.
inline constexpr float kScaledBoundLimit = 0x1p11F;

TW_HOST_DEVICE float factor_into_f16(float bound) {
  const auto exponent = static_cast<int>(bits_as<uint32_t>(bound) >> 23) - 127;
  return bits_as<float>((127 + min_of(10 - exponent, 126)) << 23);
}

// A row's own factor, given the whole weight's. Kernels bring each row's sums back to the latter in FP32, so the two
// may not differ by too much.
TW_HOST_DEVICE float row_range_factor(float row_bound, float range_factor) {
  // No branch: after one, ptxas may take a whole kernel for divergent, and give up its uniform registers.
  return fminf(factor_into_f16(row_bound), range_factor * (row_bound == 0 ? 1 : 0x1p100F));
}

struct WeightLayout {
  int32_t n = 0;
  int32_t k = 0;
  int32_t packed_k = 0;  // With padding: whole slabs.
  int32_t lead = 0;      // Padding before column 0, if the columns are in order: a multiple of 8.
  float bound = 0;       // No weight, padding included, is larger in magnitude.
  WeightType type = WeightType::kInt4;
  ScaleFormat scales;
  bool gated = false;     // Rows alternate between gate and up.
  bool gathered = false;  // Its columns are not x's own in order.

  static WeightLayout of_dense(int32_t n, int32_t k, ValueType element) {
    return {.n = n, .k = k, .packed_k = round_up(k, kPanelColumns), .type = dense_of(element)};
  }

  [[nodiscard]] bool dense() const { return is_dense(type); }
  [[nodiscard]] int slab_bytes() const {
    int bytes = slab_code_bytes(type);
    visit_packed(type, [&](auto traits) { bytes = traits.slab_bytes(scales); });
    return bytes;
  }
  [[nodiscard]] int slabs() const { return packed_k / slab_columns(type); }  // In a row block.
  [[nodiscard]] int row_blocks() const { return ceil_div(n, kSlabRows); }
  [[nodiscard]] int64_t block_bytes() const { return int64_t{slabs()} * slab_bytes(); }
  [[nodiscard]] int64_t bounds_offset() const { return row_blocks() * block_bytes(); }
  [[nodiscard]] const float* row_bounds(const uint8_t* packed) const {
    return dense() ? nullptr : reinterpret_cast<const float*>(packed + bounds_offset());
  }
  [[nodiscard]] int64_t column_map_offset() const {
    return bounds_offset() + (dense() ? 0 : row_blocks() * kSlabRows * 4);
  }
  [[nodiscard]] const int32_t* column_map(const uint8_t* packed) const {
    return gathered ? reinterpret_cast<const int32_t*>(packed + column_map_offset()) : nullptr;
  }
  [[nodiscard]] int64_t bytes() const { return column_map_offset() + (gathered ? int64_t{packed_k} * 4 : 0); }

  // What a plan for this weight has room for. Uneven groups pad each weight of a shape differently.
  [[nodiscard]] int planned_k() const { return gathered ? 2 * packed_k : packed_k; }

  // The row of the sources that a packed row holds.
  [[nodiscard]] TW_HOST_DEVICE int source_row(int row) const { return gated ? row / 2 + row % 2 * (n / 2) : row; }

  // The column of x that a packed column multiplies, or -1 for padding.
  [[nodiscard]] TW_HOST_DEVICE int source_column(const int32_t* column_map, int column) const {
    if (gathered) return column_map[column];
    return column >= lead && column - lead < k ? column - lead : -1;
  }

  // Whether a kernel that rounds to this type multiplies each row by its `row_range_factor` first.
  [[nodiscard]] bool scales_rows(ComputeType rounding) const {
    const bool fits = scales.type == ValueType::kF16 && scales.extra != Extra::kFloatZero && bound <= kF16Max;
    return rounding == ComputeType::kF16 && !fits && bound != 0 && !scales.by_rows;
  }
  // The factor of the whole weight, by which the epilogue divides the sums.
  [[nodiscard]] float range_factor(ComputeType rounding) const {
    return scales_rows(rounding) ? factor_into_f16(bound) : 1;
  }
};

}  // namespace tw
