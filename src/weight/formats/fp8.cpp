// FP8 weights, with a scale for the whole matrix, for each row, or for each block of 128 x 128.
#include "weight/formats/readers.h"

namespace tw {
namespace {

constexpr int64_t kBlock = 128;

bool is_nan(uint8_t code) { return (code & 0x7F) == 0x7F; }

void expect_numbers(const tw_weight_source& source, const Grid& codes) {
  for (int64_t row = source.n_begin; row < source.n_begin + source.n_count; ++row) {
    const uint8_t* first = codes.address(row, source.k_begin);
    // Without an early exit the compiler takes many at once.
    uint8_t suspect = codes.column_step == 1 ? 0 : 1;
    for (int64_t i = 0; codes.column_step == 1 && i < source.k_count; ++i) suspect |= is_nan(first[i]) ? 1 : 0;
    for (int64_t i = 0; suspect != 0 && i < source.k_count; ++i) {
      if (is_nan(first[i * codes.column_step]))
        invalid("codes[", row, ", ", source.k_begin + i, "] is NaN; weights must be finite");
    }
  }
}

}  // namespace

Checkpoint read_fp8(const tw_weight_source& source, const SourceTensors& tensors) {
  expect_e4m3(tensors.codes);
  const Grid codes = tensors.codes.grid(source.n, source.k, "[N, K]");
  const HostTensor& scales = scales_of(tensors);
  Checkpoint c{.type = WeightType::kFp8,
               .read_codes = [codes](const CodeWindow& window) { read_plain_codes(codes, window); },
               .own_group_size = source.k,
               .common_zero = 0};
  Grid grid{scales.data};
  if (scales.elements == 1) {
    c.rows_a_scale = source.n;
  } else if (scales.elements == source.n && scales.shape[0] == source.n) {
    grid = scales.grid_or_flat(source.n, 1, "[N, 1]");
  } else {
    c.rows_a_scale = c.own_group_size = kBlock;
    c.groups = ceil_div(source.k, kBlock);
    grid = scales.grid(ceil_div(source.n, kBlock), c.groups, "one element, [N, 1] or [N/128, K/128]");
  }
  c.scales = {grid, scales.float_type()};
  expect_numbers(source, codes);
  return c;
}

}  // namespace tw
