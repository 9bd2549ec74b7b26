// A reader for each format, and what they share. Each checks its tensors' shapes and types.
#pragma once

#include "core/size_limits.h"
#include "weight/formats/checkpoint.h"

namespace tw {

using FormatReader = Checkpoint(const tw_weight_source& source, const SourceTensors& tensors);
FormatReader read_plain, read_gptq, read_awq, read_compressed_tensors, read_onnx;
FormatReader read_gguf_q4_0, read_gguf_q4_1, read_gguf_q4_k;

inline int64_t nibble(uint32_t word, int64_t index) { return (word >> (4 * index)) & 15; }
inline int64_t words_for(int64_t nibbles) { return ceil_div<int64_t>(nibbles, 8); }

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
  return tensors.zeros->grid(c.groups, words_for(source.n), "[G, N/8]");
}

}  // namespace tw
