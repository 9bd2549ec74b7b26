// The packed weight, which the dispatcher writes and every plugin reads. docs/architecture.md gives the reasons.
//
// The matrix is cut into slabs of 64 rows x 128 columns, stored row block by row block. A slab is one contiguous
// piece: its codes, then its scales, then, if the weight has them, its extras and its integer zeros.
// After the slabs comes a float for each row, padding included, that bounds what its codes can stand for.
// A dense weight stays where it is. Its slabs are only units of work, and half as wide.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/util/value_types.h"

namespace tw {

inline constexpr int kSlabRows = 64;
inline constexpr int kSlabColumns = 128;
inline constexpr int kSlabCodeBytes = kSlabRows * kSlabColumns / 2;
inline constexpr int kBandRows = 16;      // One warp's share of a slab.
inline constexpr int kPanelColumns = 64;  // Half a slab: one 16-byte load for each thread of that warp.
inline constexpr int kStepColumns = 16;   // One 16-bit MMA.
// A dense weight may be multiplied in pieces of a multiple of this many rows, so its tiles' heights divide it.
inline constexpr int kPieceRows = 256;
inline constexpr int kPanelBytes = kBandRows * kPanelColumns / 2;

// Where the 64 bytes of rows 2 x `pair` and 2 x `pair` + 1 in one panel start. Each byte holds one column: the even
// row in its low nibble, the odd row in its high one.
TW_HOST_DEVICE constexpr int pair_offset(int pair, int panel) {
  return (pair / 8 * 2 + panel) * kPanelBytes + pair % 8 * kPanelColumns;
}

// The panel column that one of those 64 bytes holds. A word has two neighbouring columns of two steps, so that one
// mask gives a register of a 16-bit MMA's A fragment, and one byte permutation of two words gives an INT8 MMA's.
TW_HOST_DEVICE constexpr int column_of_byte(int byte) {
  const int thread = byte / 16;
  const int word = byte / 4 % 4;
  const int step = word % 2 * 2 + byte % 2;
  return step * kStepColumns + word / 2 * 8 + thread * 2 + byte / 2 % 2;
}

// The inverse.
TW_HOST_DEVICE constexpr int byte_of_column(int column) {
  const int step = column / kStepColumns;
  return column % 8 / 2 * 16 + (column / 8 % 2 * 2 + step / 2) * 4 + column % 2 * 2 + step % 2;
}

// A second float beside each scale.
enum class Extra : uint8_t { kNone, kOffset, kFloatZero };

// What the columns of one span of one row share.
struct SpanParams {
  float scale = 0;
  int zero = 0;
  float extra = 0;
};

TW_HOST_DEVICE constexpr int slab_columns(bool dense) { return dense ? kPanelColumns : kSlabColumns; }

struct WeightLayout {
  int32_t n = 0;
  int32_t k = 0;
  int32_t packed_k = 0;                    // With padding: whole slabs.
  int32_t span = 0;                        // Packed columns that share a scale: 16, 32, 64 or 128.
  int32_t lead = 0;                        // Padding before column 0, if the columns are in order: a multiple of 8.
  float bound = 0;                         // No weight, padding included, is larger in magnitude.
  ValueType param_type = ValueType::kF32;  // Of scales and extras, or of a dense weight.
  Extra extra = Extra::kNone;
  bool has_zeros = false;  // Else every zero is `common_zero`.
  uint8_t common_zero = 0;
  bool gated = false;     // Rows alternate between gate and up.
  bool gathered = false;  // The bounds are followed by int32[packed_k]: each packed column's source, or -1.
  bool dense = false;

  static WeightLayout of_dense(int32_t n, int32_t k, ValueType type) {
    return {.n = n, .k = k, .packed_k = round_up(k, kPanelColumns), .param_type = type, .dense = true};
  }

  [[nodiscard]] TW_HOST_DEVICE int spans() const { return kSlabColumns / span; }
  [[nodiscard]] TW_HOST_DEVICE int plane_bytes() const { return spans() * kSlabRows * size_of_float(param_type); }
  // Scales and extras are [span][row]; zeros are [span][pair of rows], a nibble each.
  [[nodiscard]] TW_HOST_DEVICE int extras_offset() const { return kSlabCodeBytes + plane_bytes(); }
  [[nodiscard]] TW_HOST_DEVICE int zeros_offset() const {
    return extras_offset() + (extra == Extra::kNone ? 0 : plane_bytes());
  }
  [[nodiscard]] TW_HOST_DEVICE int slab_bytes() const {
    if (dense) return kSlabRows * kPanelColumns * size_of_float(param_type);
    return zeros_offset() + (has_zeros ? spans() * kSlabRows / 2 : 0);
  }
  [[nodiscard]] TW_HOST_DEVICE int slabs() const { return packed_k / slab_columns(dense); }  // In a row block.
  [[nodiscard]] TW_HOST_DEVICE int row_blocks() const { return ceil_div(n, kSlabRows); }
  [[nodiscard]] TW_HOST_DEVICE int64_t block_bytes() const { return int64_t{slabs()} * slab_bytes(); }
  [[nodiscard]] int64_t bounds_offset() const { return row_blocks() * block_bytes(); }
  [[nodiscard]] const float* row_bounds(const uint8_t* packed) const {
    return dense ? nullptr : reinterpret_cast<const float*>(packed + bounds_offset());
  }
  [[nodiscard]] int64_t column_map_offset() const {
    return bounds_offset() + (dense ? 0 : row_blocks() * kSlabRows * 4);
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

  [[nodiscard]] TW_HOST_DEVICE SpanParams params(const uint8_t* slab, int span_index, int row) const {
    const int index = span_index * kSlabRows + row;
    SpanParams result;
    result.scale = load_float(slab + kSlabCodeBytes, index, param_type);
    result.zero = has_zeros ? (slab[zeros_offset() + index / 2] >> (row % 2 * 4)) & 15 : common_zero;
    if (extra != Extra::kNone) result.extra = load_float(slab + extras_offset(), index, param_type);
    return result;
  }

  // Kernels compute (code - zero) x scale + this, whichever kind the extra is.
  [[nodiscard]] TW_HOST_DEVICE float addend(const SpanParams& p) const {
    return extra == Extra::kFloatZero ? -p.extra * p.scale : p.extra;
  }

  [[nodiscard]] float weight(int code, const SpanParams& p) const {
    const auto steps = static_cast<float>(code - p.zero);
    return extra == Extra::kNone ? steps * p.scale : std::fma(steps, p.scale, addend(p));
  }

  // The power of two by which a kernel multiplies the weights before it rounds them to `type`, and divides the sums
  // after. It keeps weights inside FP16's range that their own scales would put outside it, with room for a
  // correction of 30 times the largest.
  [[nodiscard]] float range_factor(ValueType type) const {
    const bool fits = param_type == ValueType::kF16 && extra != Extra::kFloatZero && bound <= kF16Max;
    if (type != ValueType::kF16 || fits || bound == 0) return 1.0F;
    return std::ldexp(1.0F, min_of(10 - std::ilogb(bound), 126));
  }
};

}  // namespace tw
