// TW_FORMAT_CODES: a byte for each code.
#include "weight/formats/readers.h"

namespace tw {
namespace {

// The check of every code comes first, so that a bad one is found before anything is written.
void expect_four_bits(const tw_weight_source& source, const Grid& codes) {
  for (int64_t row = source.n_begin; row < source.n_begin + source.n_count; ++row) {
    const uint8_t* first = codes.address(row, source.k_begin);
    uint8_t all = codes.column_step == 1 ? 0 : 0xFF;
    if (codes.column_step == 1) {
      for (int64_t i = 0; i < source.k_count; ++i) all |= first[i];
    }
    for (int64_t i = 0; all > 15 && i < source.k_count; ++i) {
      const uint8_t code = first[i * codes.column_step];
      if (code > 15) invalid("codes[", row, ", ", source.k_begin + i, "] is ", code, "; expected 0 to 15");
    }
  }
}

}  // namespace

Checkpoint read_plain(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_bytes();
  const Grid codes = tensors.codes.grid(source.n, source.k, "[N, K]");
  const HostTensor& scales = scales_of(tensors);
  Checkpoint c;
  c.read_codes = [codes](const CodeWindow& window) { read_plain_codes(codes, window); };
  c.groups = count_groups(scales, 1, "[N, G]");
  const auto per_group = [&](const HostTensor& tensor) { return tensor.grid(source.n, c.groups, "[N, G]"); };
  c.scales = {per_group(scales), scales.float_type()};
  if (tensors.offsets) {
    if (tensors.zeros) invalid("zeros and offsets are both set; give one of them");
    take_extras(c, Extra::kOffset, per_group(*tensors.offsets), *tensors.offsets);
  } else if (tensors.zeros && tensors.zeros->is_integer()) {
    c.zero = [&zeros = *tensors.zeros, grid = per_group(*tensors.zeros)](int64_t row, int64_t group) {
      return zeros.integer(grid, row, group);
    };
  } else if (tensors.zeros) {
    take_extras(c, Extra::kFloatZero, per_group(*tensors.zeros), *tensors.zeros);
  }
  expect_four_bits(source, codes);
  return c;
}

}  // namespace tw
