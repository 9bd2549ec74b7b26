// compressed-tensors' pack-quantized, and its int-quantized of eight bits. Packed codes and zeros are stored plus 8 or
// 128.
#include "weight/formats/readers.h"

namespace tw {
namespace {

Checkpoint read_codes(const tw_weight_source& source, const HostTensor& codes) {
  const int bits = bits_of(source);
  if (bits == 4 || !codes.is(TW_TYPE_INT, 8)) {
    codes.expect_words();
    return with_row_words(
        source, codes.grid(source.n, words_for(source.k, bits), bits == 4 ? "4-bit [N, K/8]" : "8-bit [N, K/4]"));
  }
  const auto read_signed = [bytes = codes.grid(source.n, source.k, "[N, K]")](const CodeWindow& window) {
    read_units<1>(window, [&](int64_t row, int64_t column) {
      return [code = bytes.at<uint8_t>(row, column)](int /*i*/) { return code ^ 128; };
    });
  };
  return {.type = WeightType::kInt8, .read_codes = read_signed, .common_zero = 128};
}

}  // namespace

Checkpoint read_compressed_tensors(const tw_weight_source& source, const SourceTensors& tensors) {
  Checkpoint c = read_codes(source, tensors.codes);
  const HostTensor& scales = scales_of(tensors);
  c.groups = scales.elements == 1 ? 1 : count_groups(scales, 1, "[N, G]");
  const auto per_group = [&](const HostTensor& tensor) {
    return tensor.elements == 1 && scales.elements == 1 ? Grid{tensor.data} : tensor.grid(source.n, c.groups, "[N, G]");
  };
  c.scales = {per_group(scales), scales.float_type()};
  if (!tensors.zeros) return c;
  if (tensors.zeros->is(TW_TYPE_INT, 8)) {
    c.zero = [grid = per_group(*tensors.zeros), middle = c.common_zero](int64_t row, int64_t group) {
      const auto zero = int64_t{grid.at<int8_t>(row, group)};
      if (zero < -middle || zero >= middle) invalid("zeros[", row, ", ", group, "] is ", zero, "; expected -8 to 7");
      return zero + middle;
    };
    return c;
  }
  tensors.zeros->expect_words();
  const int bits = bits_of(source);
  const Grid words = tensors.zeros->grid(words_for(source.n, bits), c.groups, bits == 4 ? "[N/8, G]" : "[N/4, G]");
  c.zero = [words, bits](int64_t row, int64_t group) -> int64_t {
    return words.at<uint32_t>(row * bits / 32, group) >> (row * bits % 32) & ((1 << bits) - 1);
  };
  return c;
}

}  // namespace tw
