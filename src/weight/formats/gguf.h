// What GGUF's types share: each row is a run of blocks, which hold their own scales.
#pragma once

#include "weight/formats/readers.h"

namespace tw {

// The start of each block, by its row and its number in the row.
inline Grid read_gguf_blocks(const tw_weight_source& source, const SourceTensors& tensors, int64_t columns,
                             int64_t bytes) {
  for (const auto* tensor : {&tensors.scales, &tensors.zeros, &tensors.group_index}) {
    if (*tensor) invalid((*tensor)->name, " is set, but GGUF blocks hold everything; leave it NULL");
  }
  if (source.k % columns != 0) invalid("k is ", source.k, "; GGUF blocks need a multiple of ", columns);
  tensors.codes.expect_bytes();
  const std::string meaning = text("[N, K/", columns, " x ", bytes, "]");
  const Grid rows = tensors.codes.grid_or_flat(source.n, source.k / columns * bytes, meaning.c_str());
  if (rows.column_step != 1) invalid("codes has the last stride ", rows.column_step, "; GGUF blocks need 1");
  return {rows.data, rows.row_step, bytes};
}

}  // namespace tw
