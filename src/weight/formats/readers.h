// A reader for each format, and what they share. Each checks its tensors' shapes and types.
#pragma once

#include "core/size_limits.h"
#include "weight/formats/checkpoint.h"

namespace tw {

using FormatReader = Checkpoint(const tw_weight_source& source, const SourceTensors& tensors);
FormatReader read_plain, read_gptq, read_awq, read_compressed_tensors, read_onnx;
FormatReader read_gguf_q4_0, read_gguf_q4_1, read_gguf_q5_0, read_gguf_q5_1, read_gguf_q8_0, read_gguf_iq4_nl,
    read_gguf_mxfp4;
FormatReader read_gguf_q2_k, read_gguf_q3_k, read_gguf_q4_k, read_gguf_q5_k, read_gguf_q6_k, read_gguf_iq4_xs;
FormatReader read_mxfp4, read_nvfp4, read_nf4, read_fp8, read_dense;

inline int64_t nibble(uint32_t word, int64_t index) { return (word >> (4 * index)) & 15; }
inline int64_t words_for(int64_t codes, int bits = 4) { return ceil_div<int64_t>(codes, 32 / bits); }
inline int bits_of(const tw_weight_source& source) { return source.bits == 8 ? 8 : 4; }

// For GPTQ and compressed-tensors. `words` is [N, words of a row], lowest code first.
inline Checkpoint with_row_words(const tw_weight_source& source, const Grid& words) {
  if (bits_of(source) == 4) return {.read_codes = [words](const CodeWindow& window) { read_row_words(words, window); }};
  return {.type = WeightType::kInt8,
          .read_codes = [words](const CodeWindow& window) { read_byte_words(words, window); },
          .common_zero = 128};
}

// `read(row, span)` gives a `Type::Stored`.
template <HasFixedScales Type, typename Read>
void take_blocks(Checkpoint& c, const tw_weight_source& source, const Read& read) {
  c.own_group_size = Type::kFormat.span;
  c.groups = source.k / c.own_group_size;
  c.blocks = {Type::kFormat, [read](int64_t row, int64_t span) { return Type::decoded(read(row, span)); },
              [read](int64_t row, int64_t span, const ParamPlace& to) {
                Type::pack_params(to.format, read(row, span), to.span, to.row, to.slab);
              }};
}

inline void expect_e4m3(const HostTensor& tensor) {
  if (!tensor.is(TW_TYPE_FLOAT8_E4M3, 8) && !tensor.is(TW_TYPE_UINT, 8)) tensor.refuse_type("float8_e4m3fn or uint8");
}

inline const HostTensor& scales_of(const SourceTensors& tensors) {
  if (!tensors.scales) invalid("scales is NULL, but this format needs it");
  return *tensors.scales;
}

// The extent of the scales along the groups.
inline int64_t count_groups(const HostTensor& scales, int dim, const char* meaning) {
  if (scales.ndim != 2 || scales.shape[dim] == 0) {
    invalid("scales has shape ", scales.shape_text(), "; expected ", meaning, " with at least one group");
  }
  expect_size(scales.shape[dim], 1, kMaxK, "the number of groups");
  return scales.shape[dim];
}

inline void take_extras(Checkpoint& c, Extra kind, const Grid& grid, const HostTensor& tensor) {
  c.extra = kind;
  c.extras = {grid, tensor.float_type()};
  c.common_zero = 0;
}

// GPTQ and AWQ keep their scales and zeros group by group. Returns the zeros' words.
inline std::optional<Grid> read_group_major(Checkpoint& c, const tw_weight_source& source,
                                            const SourceTensors& tensors) {
  const HostTensor& scales = scales_of(tensors);
  c.groups = count_groups(scales, 0, "[G, N]");
  c.scales = {scales.grid(c.groups, source.n, "[G, N]").transposed(), scales.float_type()};
  if (!tensors.zeros) return std::nullopt;
  tensors.zeros->expect_words();
  return tensors.zeros->grid(c.groups, words_for(source.n, bits_of(source)),
                             bits_of(source) == 4 ? "[G, N/8]" : "[G, N/4]");
}

}  // namespace tw
