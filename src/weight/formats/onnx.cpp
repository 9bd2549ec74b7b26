// ONNX's MatMulNBits.
#include "weight/formats/readers.h"

namespace tw {

Checkpoint read_onnx(const tw_weight_source& source, const SourceTensors& tensors) {
  const HostTensor& codes = tensors.codes;
  codes.expect_bytes();
  if (codes.ndim != 3 || codes.elements == 0) invalid("codes has shape ", codes.shape_text(), "; expected [N, G, g/2]");
  Checkpoint c;
  c.own_group_size = 2 * codes.shape[2];
  c.groups = ceil_div(source.k, c.own_group_size);
  codes.expect_shape({source.n, c.groups, codes.shape[2]}, "[N, G, g/2]");
  c.read_codes = [&codes](const CodeWindow& window) {
    read_grouped_nibbles({codes.data, codes.strides[0], codes.strides[1]}, 2 * codes.shape[2], codes.strides[2],
                         window);
  };
  const HostTensor& scales = scales_of(tensors);
  c.scales = {scales.grid_or_flat(source.n, c.groups, "[N, G]"), scales.float_type()};
  if (!tensors.zeros) return c;
  const HostTensor& zeros = *tensors.zeros;
  if (zeros.is_integer()) {
    zeros.expect_bytes();
    c.zero = [bytes = zeros.grid_or_flat(source.n, ceil_div<int64_t>(c.groups, 2), "[N, G/2]")](
                 int64_t row, int64_t group) { return nibble(bytes.at<uint8_t>(row, group / 2), group % 2); };
  } else {
    take_extras(c, Extra::kFloatZero, zeros.grid_or_flat(source.n, c.groups, "[N, G]"), zeros);
  }
  return c;
}

}  // namespace tw
