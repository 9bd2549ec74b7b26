// Each format's packing of codes, undone to one byte a code.
#pragma once

#include <cstdint>

#include "core/host_tensor.h"

namespace tw {

// Readers work in whole units, so they may write this many bytes before and after each row that is asked for.
inline constexpr int kReadMargin = 32;

// Rows and columns of the checkpoint's matrix, and where their codes go.
struct CodeWindow {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  uint8_t* out;
  int64_t pitch;
};

// The nibble of an AWQ word that holds the column `i` of eight.
constexpr int awq_nibble(int64_t i) { return static_cast<int>(i / 2 + i % 2 * 4); }

// `codes` is [N, K] bytes.
void read_plain_codes(const Grid& codes, const CodeWindow& window);
// `words` is [N, K/8], low nibble first.
void read_row_words(const Grid& words, const CodeWindow& window);
// `words` is [N, K/4], low byte first.
void read_byte_words(const Grid& words, const CodeWindow& window);
// `words` is [K, N/8].
void read_awq_words(const Grid& words, int64_t k, const CodeWindow& window);
// `bytes` is [N, G], the start of each group's `group_size` / 2 bytes, which are `byte_step` apart.
void read_grouped_nibbles(const Grid& bytes, int64_t group_size, int64_t byte_step, const CodeWindow& window);
// `blocks` is [N, K/32], the start of each block's 16 code bytes: columns 0 to 15 low, and 16 to 31 high.
void read_split_nibbles(const Grid& blocks, const CodeWindow& window);

// For any other packing, in units of `kUnit` columns. `unit_of(row, number)` gives a function of a column in that unit.
template <int kUnit, typename UnitOf>
void read_units(const CodeWindow& window, const UnitOf& unit_of) {
  static_assert(kUnit <= kReadMargin);
  const CodeWindow w = window;
  for (int64_t row = 0; row < w.rows; ++row) {
    for (int64_t unit = w.first_column / kUnit; unit * kUnit < w.first_column + w.columns; ++unit) {
      const auto code = unit_of(w.first_row + row, unit);
      uint8_t codes[kUnit];
      for (int i = 0; i < kUnit; ++i) codes[i] = static_cast<uint8_t>(code(i));
      std::memcpy(w.out + row * w.pitch + (unit * kUnit - w.first_column), codes, kUnit);
    }
  }
}

}  // namespace tw
