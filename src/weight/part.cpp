#include "weight/part.h"

#include "common/ops/row_scales.h"

namespace tw {

Matrix starting_at(Matrix matrix, int64_t row, int64_t column) {
  if (matrix.data == nullptr) return matrix;
  const int64_t bytes = (row * matrix.row_stride + column * matrix.column_stride) * size_of(matrix.type);
  matrix.data = static_cast<uint8_t*>(matrix.data) + bytes;
  matrix.vectorizable = matrix.vectorizable && bytes % 16 == 0;
  return matrix;
}

const char* type_text(const WeightLayout& layout) {
  return layout.dense() ? name_of(element_of(layout.type)) : info_of(layout.type).name;
}

std::string type_text(Parts parts) {
  constexpr size_t kMostNamed = 8;
  std::string out;
  for (const WeightPart& part : parts.first(std::min(parts.size(), kMostNamed))) {
    const WeightLayout& layout = part.layout;
    out += text(out.empty() ? "" : " + ", type_text(layout));
    if (parts.size() > 1) out += text(" (", layout.n, " rows)");
  }
  return parts.size() > kMostNamed ? out + " + ..." : out;
}

void expect_mode(Parts parts, ComputeMode mode) {
  if (!is_quantized(mode.type)) return;
  for (const WeightPart& part : parts) {
    const WeightTypeInfo type = info_of(part.layout.type);
    if (mode.type == ComputeType::kInt8 && !type.has_mode_a8)
      unsupported("a weight of type ", type.name, " has no mode a8; use mode a16");
    if (mode.type == ComputeType::kFp8 && !type.has_mode_fp8)
      unsupported("a weight of type ", type.name, " takes no FP8 activations; use mode a16");
    if (mode.scales_blocks && (part.layout.lead != 0 || part.layout.gathered)) {
      unsupported(
          "TW_COMPUTE_FP8_BLOCKS needs the weight's blocks to line up with those of x, but a source's k_begin is "
          "no multiple of ",
          kScaleBlockColumns, "; use TW_COMPUTE_FP8");
    }
  }
}

}  // namespace tw
