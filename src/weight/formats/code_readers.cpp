#include "weight/formats/code_readers.h"

#include <algorithm>
#include <cstring>

namespace tw {
namespace {

// Eight nibbles, lowest first, to eight bytes.
void spread_word(uint32_t word, uint8_t* out) {
  uint64_t bytes = word;
  bytes = (bytes | bytes << 16) & 0x0000FFFF0000FFFF;
  bytes = (bytes | bytes << 8) & 0x00FF00FF00FF00FF;
  bytes = (bytes | bytes << 4) & 0x0F0F0F0F0F0F0F0F;
  std::memcpy(out, &bytes, sizeof bytes);
}

// Swaps the off-diagonal blocks of an 8 x 8 matrix of nibbles, for blocks of 4, 2 and 1.
void transpose_nibbles(uint32_t (&rows)[8]) {
  constexpr uint32_t kLowBlocks[] = {0, 0x0F0F0F0F, 0x00FF00FF, 0, 0x0000FFFF};
#pragma GCC unroll 3
  for (int size = 4; size > 0; size /= 2) {
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row) {
      if ((row & size) != 0) continue;
      const uint32_t difference = ((rows[row] >> (4 * size)) ^ rows[row + size]) & kLowBlocks[size];
      rows[row + size] ^= difference;
      rows[row] ^= difference << (4 * size);
    }
  }
}

// The units of `size` columns that a window touches.
struct Units {
  int64_t first;
  int64_t end;
  Units(const CodeWindow& window, int64_t size)
      : first(window.first_column / size), end(ceil_div(window.first_column + window.columns, size)) {}
};

uint8_t* destination(const CodeWindow& window, int64_t row, int64_t column) {
  return window.out + row * window.pitch + (column - window.first_column);
}

}  // namespace

// The readers copy their arguments: a store through a byte pointer could change anything that is held by reference.

void read_plain_codes(const Grid& codes, const CodeWindow& window) {
  const CodeWindow w = window;
  const int64_t step = codes.column_step;
  for (int64_t row = 0; row < w.rows; ++row) {
    const uint8_t* from = codes.address(w.first_row + row, w.first_column);
    uint8_t* to = w.out + row * w.pitch;
    if (step == 1) {
      std::memcpy(to, from, w.columns);
    } else {
      for (int64_t column = 0; column < w.columns; ++column) to[column] = from[column * step];
    }
  }
}

void read_row_words(const Grid& words, const CodeWindow& window) {
  const CodeWindow w = window;
  const Grid from = words;
  const Units units(w, 8);
  // Eight words at a time suit the cache whether rows or columns are contiguous.
  for (int64_t first = units.first; first < units.end; first += 8) {
    const int64_t end = std::min(first + 8, units.end);
    for (int64_t row = 0; row < w.rows; ++row) {
      for (int64_t word = first; word < end; ++word) {
        spread_word(from.at<uint32_t>(w.first_row + row, word), destination(w, row, word * 8));
      }
    }
  }
}

void read_byte_words(const Grid& words, const CodeWindow& window) {
  const CodeWindow w = window;
  const Grid from = words;
  const Units units(w, 4);
  for (int64_t first = units.first; first < units.end; first += 16) {
    const int64_t end = std::min(first + 16, units.end);
    for (int64_t row = 0; row < w.rows; ++row) {
      for (int64_t word = first; word < end; ++word)
        std::memcpy(destination(w, row, word * 4), from.address(w.first_row + row, word), 4);
    }
  }
}

void read_awq_words(const Grid& words, int64_t k, const CodeWindow& window) {
  const CodeWindow w = window;
  const Grid from = words;
  const Units units(w, 8);
  for (int64_t column = units.first * 8; column < units.end * 8; column += 8) {
    for (int64_t word = w.first_row / 8; word * 8 < w.first_row + w.rows; ++word) {
      uint32_t square[8];
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) square[i] = from.at<uint32_t>(std::min(column + i, k - 1), word);
      transpose_nibbles(square);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const int64_t row = word * 8 + i - w.first_row;
        if (row >= 0 && row < w.rows) spread_word(square[awq_nibble(i)], destination(w, row, column));
      }
    }
  }
}

void read_grouped_nibbles(const Grid& bytes, int64_t group_size, int64_t byte_step, const CodeWindow& window) {
  if (byte_step == 1 && group_size % 8 == 0 &&
      (bytes.column_step == group_size / 2 || group_size >= window.first_column + window.columns)) {
    read_row_words({bytes.data, bytes.row_step, 4}, window);
    return;
  }
  for (int64_t row = 0; row < window.rows; ++row) {
    for (int64_t column = window.first_column; column < window.first_column + window.columns; ++column) {
      const uint8_t pair =
          bytes.address(window.first_row + row, column / group_size)[column % group_size / 2 * byte_step];
      *destination(window, row, column) = (pair >> (column % 2 * 4)) & 15;
    }
  }
}

void read_split_nibbles(const Grid& blocks, const CodeWindow& window) {
  const CodeWindow w = window;
  const Grid from = blocks;
  const Units units(w, 32);
  for (int64_t row = 0; row < w.rows; ++row) {
    for (int64_t block = units.first; block < units.end; ++block) {
      uint64_t halves[2];
      std::memcpy(halves, from.address(w.first_row + row, block), sizeof halves);
      constexpr uint64_t kLow = 0x0F0F0F0F0F0F0F0F;
      const uint64_t codes[4] = {halves[0] & kLow, halves[1] & kLow, (halves[0] >> 4) & kLow, (halves[1] >> 4) & kLow};
      std::memcpy(destination(w, row, block * 32), codes, sizeof codes);
    }
  }
}

}  // namespace tw
