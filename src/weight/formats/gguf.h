// What GGUF's types share: each row is a run of blocks, which hold their own scales.
#pragma once

#include "weight/formats/readers.h"

namespace tw {

// The start of each block, by its row and its number in the row.
inline Grid read_gguf_blocks(const tw_weight_source& source, const SourceTensors& tensors, int64_t columns,
                             int64_t bytes) {
  if (tensors.scales) invalid("scales is set, but GGUF blocks hold everything; leave it NULL");
  if (source.k % columns != 0) invalid("k is ", source.k, "; GGUF blocks need a multiple of ", columns);
  tensors.codes.expect_bytes();
  const std::string meaning = text("[N, K/", columns, " x ", bytes, "]");
  const Grid rows = tensors.codes.grid_or_flat(source.n, source.k / columns * bytes, meaning.c_str());
  if (rows.column_step != 1) invalid("codes has the last stride ", rows.column_step, "; GGUF blocks need 1");
  return {rows.data, rows.row_step, bytes};
}

// Element `i` of fields of `kBits` that start at a block's byte `kOffset`. `kRun` neighbours lie in the low bits of as
// many bytes, the next in their next bits, and so on until those bytes are full.
template <int kOffset, unsigned kRun, unsigned kBits>
int field(const uint8_t* block, unsigned i) {
  constexpr unsigned kInByte = 8 / kBits;
  return block[kOffset + kRun * (i / (kRun * kInByte)) + i % kRun] >> (kBits * (i / kRun % kInByte)) &
         ((1 << kBits) - 1);
}

// `code(block, column in it)` gives each code.
template <int kColumns, typename Code>
Checkpoint with_gguf_codes(WeightType type, const Grid& blocks, const Code& code) {
  constexpr int kUnits = kColumns / 32;
  return {.type = type, .read_codes = [=](const CodeWindow& window) {
            read_units<32>(window, [&](int64_t row, int64_t unit) {
              return [&, block = blocks.address(row, unit / kUnits),
                      first = static_cast<unsigned>(unit % kUnits) * 32](unsigned i) { return code(block, first + i); };
            });
          }};
}

}  // namespace tw
