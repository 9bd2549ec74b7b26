// The formats, one function each.
#include "weight/formats/checkpoint.h"

#include "core/size_limits.h"

namespace tw {
namespace {

int64_t nibble(uint32_t word, int64_t index) { return (word >> (4 * index)) & 15; }
int64_t words_for(int64_t nibbles) { return ceil_div<int64_t>(nibbles, 8); }

const HostTensor& scales_of(const SourceTensors& tensors) {
  if (!tensors.scales) invalid("scales is NULL, but this format needs it");
  return *tensors.scales;
}

// The extent of the scales along the groups.
int64_t count_groups(const HostTensor& scales, int dim, const char* meaning) {
  if (scales.ndim != 2 || scales.shape[dim] == 0) {
    invalid("scales has shape ", scales.shape_text(), "; expected ", meaning, " with at least one group");
  }
  expect_size(scales.shape[dim], 1, kMaxK, "the number of groups");
  return scales.shape[dim];
}

void take_extras(Checkpoint& c, Extra kind, const Grid& grid, const HostTensor& tensor) {
  c.extra = kind;
  c.extras = {grid, tensor.float_type()};
  c.common_zero = 0;
}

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

// GPTQ and AWQ keep their scales and zeros group by group. Returns the zeros' words.
std::optional<Grid> read_group_major(Checkpoint& c, const tw_weight_source& source, const SourceTensors& tensors) {
  const HostTensor& scales = scales_of(tensors);
  c.groups = count_groups(scales, 0, "[G, N]");
  c.scales = {scales.grid(c.groups, source.n, "[G, N]").transposed(), scales.float_type()};
  if (!tensors.zeros) return std::nullopt;
  tensors.zeros->expect_words();
  return tensors.zeros->grid(c.groups, words_for(source.n), "[G, N/8]");
}

Checkpoint read_gptq(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const Grid codes = tensors.codes.grid(words_for(source.k), source.n, "4-bit [K/8, N]").transposed();
  Checkpoint c;
  c.read_codes = [codes](const CodeWindow& window) { read_row_words(codes, window); };
  if (const auto zeros = read_group_major(c, source, tensors)) c.zero = read_gptq_zeros(source, *zeros, c.groups);
  return c;
}

Checkpoint read_awq(const tw_weight_source& source, const SourceTensors& tensors) {
  tensors.codes.expect_words();
  const Grid codes = tensors.codes.grid(source.k, words_for(source.n), "4-bit [K, N/8]");
  Checkpoint c;
  c.read_codes = [codes, k = source.k](const CodeWindow& window) { read_awq_words(codes, k, window); };
  if (const auto zeros = read_group_major(c, source, tensors)) {
    c.zero = [words = *zeros](int64_t row, int64_t group) {
      return nibble(words.at<uint32_t>(group, row / 8), awq_nibble(row % 8));
    };
  }
  return c;
}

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

Checkpoint read_onnx(const tw_weight_source& source, const SourceTensors& tensors) {
  const HostTensor& codes = tensors.codes;
  codes.expect_bytes();
  if (codes.ndim != 3 || codes.elements == 0) invalid("codes has shape ", codes.shape_text(), "; expected [N, G, g/2]");
  Checkpoint c;
  c.own_group_size = 2 * codes.shape[2];
  c.groups = ceil_div(source.k, c.own_group_size);
  codes.expect_shape({source.n, c.groups, codes.shape[2]}, "[N, G, g/2]");
  c.read_codes = [&codes](const CodeWindow& window) {
    read_onnx_bytes({codes.data, codes.strides[0], codes.strides[1]}, 2 * codes.shape[2], codes.strides[2], window);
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

Checkpoint read_gguf(const tw_weight_source& source, const SourceTensors& tensors) {
  for (const auto* tensor : {&tensors.scales, &tensors.zeros, &tensors.group_index}) {
    if (*tensor) invalid((*tensor)->name, " is set, but GGUF blocks hold everything; leave it NULL");
  }
  Checkpoint c;
  c.own_group_size = 32;
  if (source.k % 32 != 0) invalid("k is ", source.k, "; GGUF blocks need a multiple of 32");
  c.groups = source.k / 32;
  const bool has_offsets = source.format == TW_FORMAT_GGUF_Q4_1;
  const int64_t header = has_offsets ? 4 : 2;
  tensors.codes.expect_bytes();
  const Grid bytes =
      tensors.codes.grid_or_flat(source.n, c.groups * (header + 16), has_offsets ? "[N, K/32 x 20]" : "[N, K/32 x 18]");
  if (bytes.column_step != 1) invalid("codes has the last stride ", bytes.column_step, "; GGUF blocks need 1");
  const auto field = [&](int64_t offset) { return Grid{bytes.data + offset, bytes.row_step, header + 16}; };
  c.read_codes = [blocks = field(header)](const CodeWindow& window) { read_gguf_blocks(blocks, window); };
  c.scales = {field(0), ValueType::kF16};
  if (has_offsets) {
    c.extra = Extra::kOffset;
    c.extras = {field(2), ValueType::kF16};
    c.common_zero = 0;
  }
  return c;
}

}  // namespace

Checkpoint read_checkpoint(const tw_weight_source& source, const SourceTensors& tensors) {
  if (tensors.offsets && source.format != TW_FORMAT_CODES) invalid("offsets is set, but only TW_FORMAT_CODES has them");
  switch (source.format) {
    case TW_FORMAT_CODES: return read_plain(source, tensors);
    case TW_FORMAT_GPTQ_V1:
    case TW_FORMAT_GPTQ_V2: return read_gptq(source, tensors);
    case TW_FORMAT_AWQ: return read_awq(source, tensors);
    case TW_FORMAT_COMPRESSED_TENSORS: return read_compressed_tensors(source, tensors);
    case TW_FORMAT_ONNX: return read_onnx(source, tensors);
    case TW_FORMAT_GGUF_Q4_0:
    case TW_FORMAT_GGUF_Q4_1: return read_gguf(source, tensors);
    default: fail(TW_ERROR_INTERNAL, "the format ", source.format, " was accepted, but has no reader");
  }
}

}  // namespace tw
