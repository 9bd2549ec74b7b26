// Codes of more than four bits. They keep the order of nibbles.h, in planes, and a band's lie together.
#pragma once

#include <cstring>

#include "common/weight_types/nibbles.h"

namespace tw {

// A band has its two panels of low nibbles, and then the high bits as [lane][panel][word]. Each half of a word has the
// bits for that half of the MMA's registers.
template <int kHighBits>
struct NibblesAndBits {
  static constexpr int kCodeBits = 4 + kHighBits;
  static constexpr int kCodeBytes = kSlabRows * kSlabColumns * kCodeBits / 8;
  static constexpr int kLaneBytes = 8 * kHighBits;  // Of high bits.

  // Among a lane's.
  TW_HOST_DEVICE static constexpr int high_bit(int panel, int word, int byte, int row) {
    const int bit = (word * 4 + byte % 2 * 2 + row) * kHighBits;
    return (panel * kHighBits + bit / 16) * 32 + byte / 2 * 16 + bit % 16;
  }

  TW_HOST_DEVICE static int code(const uint8_t* slab, int pair, int panel, int byte, int row) {
    const int bit = high_bit(panel, byte / 4 % 4, byte % 4, row);
    const int high = slab[high_offset(pair, byte / 16) + bit / 8] >> bit % 8 & ((1 << kHighBits) - 1);
    return (slab[low_offset(pair, panel) + byte] >> (row * 4) & 15) | high << 4;
  }

  // As Nibbles::pack_codes.
  static void pack_codes(std::span<uint8_t> even, const uint8_t* odd, std::span<const int32_t> columns, int pair,
                         uint8_t* slabs, int64_t slab_bytes) {
    for (int panel = 0; panel < std::ssize(columns) / kPanelColumns; ++panel) {
      uint8_t* slab = slabs + panel / 2 * slab_bytes;
      uint8_t low[kPanelColumns];
      uint32_t high[4][kHighBits] = {};
      TW_HOST_UNROLL(64)
      for (int byte = 0; byte < kPanelColumns; ++byte) {
        const int32_t column = columns[panel * kPanelColumns + column_of_byte(byte)];
        low[byte] = static_cast<uint8_t>((even[column] & 15) | odd[column] << 4);
        const int bit = high_bit(0, byte / 4 % 4, byte % 4, 0);
        high[byte / 16][bit / 32] |= static_cast<uint32_t>(even[column] >> 4 | odd[column] >> 4 << kHighBits)
                                     << bit % 32;
      }
      std::memcpy(slab + low_offset(pair, panel % 2), low, sizeof low);
      for (int thread = 0; thread < 4; ++thread)
        std::memcpy(slab + high_offset(pair, thread) + panel % 2 * sizeof high[0], high[thread], sizeof high[0]);
    }
  }

  TW_HOST_DEVICE static int low_offset(int pair, int panel) {
    return pair / 8 * (kCodeBytes / kSlabBands) + pair_offset(pair % 8, panel);
  }
  TW_HOST_DEVICE static int high_offset(int pair, int thread) {
    return low_offset(pair & -8, 2) + (pair % 8 * 4 + thread) * kLaneBytes;
  }
};

// Each panel of a band has a plane for its even rows, and one for its odd ones.
struct Bytes {
  static constexpr int kCodeBits = 8;
  static constexpr int kCodeBytes = kSlabRows * kSlabColumns;

  TW_HOST_DEVICE static int code(const uint8_t* slab, int pair, int panel, int byte, int row) {
    return slab[offset(pair, panel, row) + byte];
  }

  static void pack_codes(std::span<uint8_t> even, const uint8_t* odd, std::span<const int32_t> columns, int pair,
                         uint8_t* slabs, int64_t slab_bytes) {
    for (int panel = 0; panel < std::ssize(columns) / kPanelColumns; ++panel) {
      const int32_t* own = &columns[panel * kPanelColumns];
      for (int row = 0; row < 2; ++row) {
        const uint8_t* from = row == 0 ? even.data() : odd;
        uint8_t* __restrict to = slabs + panel / 2 * slab_bytes + offset(pair, panel % 2, row);
        TW_HOST_UNROLL(64)
        for (int byte = 0; byte < kPanelColumns; ++byte) to[byte] = from[own[column_of_byte(byte)]];
      }
    }
  }

  TW_HOST_DEVICE static int offset(int pair, int panel, int row) {
    return ((pair / 8 * 2 + panel) * 2 + row) * kPanelBytes + pair % 8 * kPanelColumns;
  }
};

}  // namespace tw
