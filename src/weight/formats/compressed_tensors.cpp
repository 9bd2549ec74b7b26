// compressed-tensors' pack-quantized.
#include "weight/formats/readers.h"

namespace tw {

Checkpoint read_compressed_tensors(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const Grid codes = tensors.codes.grid(source.n, words_for(source.k), "4-bit [N, K/8]");
  const HostTensor& scales = scales_of(tensors);
  Checkpoint c;
  c.read_codes = [codes](const CodeWindow& window) { read_row_words(codes, window); };
  c.groups = scales.elements == 1 ? 1 : count_groups(scales, 1, "[N, G]");
  const auto per_group = [&](const HostTensor& tensor) {
    return tensor.elements == 1 && scales.elements == 1 ? Grid{tensor.data} : tensor.grid(source.n, c.groups, "[N, G]");
  };
  c.scales = {per_group(scales), scales.float_type()};
  if (!tensors.zeros) return c;
  if (tensors.zeros->is(TW_TYPE_INT, 8)) {
    c.zero = [grid = per_group(*tensors.zeros)](int64_t row, int64_t group) {
      const auto zero = int64_t{grid.at<int8_t>(row, group)};
      if (zero < -8 || zero > 7) invalid("zeros[", row, ", ", group, "] is ", zero, "; expected -8 to 7");
      return zero + 8;
    };
    return c;
  }
  tensors.zeros->expect_words();
  c.zero = [words = tensors.zeros->grid(words_for(source.n), c.groups, "[N/8, G]")](int64_t row, int64_t group) {
    return nibble(words.at<uint32_t>(row / 8, group), row % 8);
  };
  return c;
}

}  // namespace tw
