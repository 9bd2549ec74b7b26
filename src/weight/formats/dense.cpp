// TW_FORMAT_DENSE: floats, which stay as they are.
#include "weight/formats/readers.h"

namespace tw {
namespace {

// `Bits` is an unsigned integer of the element's size.
template <typename Bits>
Checkpoint read_elements(const tw_weight_source& source, const Grid& grid, ValueType type) {
  // All these bits are set in an infinity and in a NaN.
  const uint32_t half_exponent = type == ValueType::kF16 ? 0x7C00 : 0x7F80;
  const uint32_t exponent = type == ValueType::kF32 ? 0x7F800000 : half_exponent;
  for (int64_t row = source.n_begin; row < source.n_begin + source.n_count; ++row) {
    for (int64_t column = source.k_begin; column < source.k_begin + source.k_count; ++column) {
      if ((grid.at<Bits>(row, column) & exponent) == exponent)
        invalid("codes[", row, ", ", column, "] is ", FloatGrid{grid, type}.at(row, column),
                "; weights must be finite");
    }
  }
  return {dense_of(type), [grid](const CodeWindow& window) {
            const CodeWindow w = window;
            const Grid from = grid;
            for (int64_t row = 0; row < w.rows; ++row) {
              for (int64_t i = 0; i < w.columns; ++i)
                std::memcpy(w.out + row * w.pitch + i * sizeof(Bits),
                            from.address(w.first_row + row, w.first_column + i), sizeof(Bits));
            }
          }};
}

}  // namespace

Checkpoint read_dense(const tw_weight_source& source, const SourceTensors& tensors) {
  if (tensors.scales) invalid("scales is set, but TW_FORMAT_DENSE has none");
  if (source.group_size != 0) invalid("group_size is ", source.group_size, ", but TW_FORMAT_DENSE has no groups");
  const ValueType type = tensors.codes.float_type();
  const Grid grid = tensors.codes.grid(source.n, source.k, "[N, K]");
  return type == ValueType::kF32 ? read_elements<uint32_t>(source, grid, type)
                                 : read_elements<uint16_t>(source, grid, type);
}

}  // namespace tw
