// Attention's operands in shared memory, and the conversions that some need there before the tensor cores take them.
// A warp converts the 16 rows that it loaded, in place.
#pragma once

#include "common/util/float8.h"
#include "common/util/matrix.h"
#include "cuda/mma/matrix_copy.cuh"

namespace tw::gpu {

// Swizzled where the width allows it, and else padded, so that a column spreads over the banks.
template <int kRows, int kColumns>
using AttentionTile =
    std::conditional_t<kColumns % 64 == 0, PanelTile<kRows, kColumns>, SharedTile<uint16_t, kRows, kColumns + 8>>;

// 16 keys and 16 values of the split layout, in the order that they have in a page. cp.async fetches a sector of 32
// bytes twice if its halves go to places that are apart, as they would in any other tile.
struct ChunkedTile {
  uint16_t* data;

  [[nodiscard]] __device__ __forceinline__ uint16_t* address(Coord own, Coord step = {}) const {
    return data + (own.column * 16 + own.row * kOctet) + (step.column * 16 + step.row * kOctet);
  }
};
// Each of its 8 x 8 squares lies transposed. A square's later rows swap with their neighbour's, to reach all banks.
struct SidewaysTile {
  uint16_t* data;

  [[nodiscard]] __device__ __forceinline__ uint16_t* address(Coord own, Coord step = {}) const {
    return data + ((own.column + (own.row & 7)) * 16 + ((own.row ^ own.row << 1) & 8)) + step.column * 16;
  }
};

// Without BF16 MMAs, each 16 rows of BF16 are scaled into FP16 by a power of two.
template <ComputeType kType>
inline constexpr bool kNarrows = kType == ComputeType::kBf16 && !kHas<Feature::kBf16Mma>;
template <ComputeType kType>
inline constexpr ComputeType kMmaType = kNarrows<kType> ? ComputeType::kF16 : kType;

// One half of a word. Either 16-bit type holds FP8 exactly.
template <ComputeType kType>
__device__ __forceinline__ uint32_t widen_pair(uint32_t word, Float8 kind, int half) {
  const uint32_t pair = f16_pair_from_float8(word, kind, half);
  return kType == ComputeType::kF16 ? pair : pack_pair<element_of(kType)>(from_f16(pair), from_f16(pair >> 16));
}

template <ComputeType kType>
__device__ __forceinline__ Words4 widen_octet(uint2 bytes, Float8 kind) {
  Words4 words;
#pragma unroll
  for (int i = 0; i < 4; ++i) words.at[i] = widen_pair<kType>(i < 2 ? bytes.x : bytes.y, kind, i % 2);
  return words;
}

// Calls `visit` with the address of each of this lane's octets.
template <int kColumns, typename Tile, typename Visit>
__device__ __forceinline__ void for_own_octets(Tile rows, const Visit& visit) {
  const int lane = fresh_lane();
#pragma unroll 1
  for (int row = 0; row < 16; row += 4) {
#pragma unroll
    for (int line = 0; line < kColumns; line += 64) {
      const Coord at{row + quotient(lane, 8), line + (lane & 7) * kOctet};
      if (line + 64 <= kColumns || at.column < kColumns) visit(rows.address(at));
    }
  }
}

// Each row starts with its bytes of FP8. They spread out from the end, so none is overwritten before it is read. Eight
// neighbouring lanes take eight rows, which lie in different banks.
template <int kColumns, ComputeType kType, typename Tile>
__device__ __forceinline__ void widen_rows(Tile rows, Float8 kind) {
  constexpr int kAtOnce = 4;
  const auto widen = [&](Float8 known) TW_INLINE_LAMBDA {
    const int lane = fresh_lane();
#pragma unroll 1
    for (int first = (kColumns - 1) & -(kAtOnce * 32); first >= 0; first -= kAtOnce * 32) {
      const Tile from{rows.address({0, first / 2})};
      const Tile to{rows.address({0, first})};
      const Coord own{lane & 15, lane & 16};
      const auto exists = [&](int i) {
        return kColumns % (kAtOnce * 32) == 0 || first + own.column + 32 * i < kColumns;
      };
      Words4 bytes[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (exists(i)) bytes[i] = load_words(from.address({own.row, own.column / 2}, {0, 16 * i}));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i) {
        const uint32_t* own_bytes = bytes[i / 2].at + i % 2 * 2;
        if (exists(i / 2))
          store_words(to.address(own, {0, i / 2 * 32 + i % 2 * kOctet}),
                      widen_octet<kType>({own_bytes[0], own_bytes[1]}, known));
      }
    }
  };
  if (kind == Float8::kE4m3) {
    widen(Float8::kE4m3);
  } else {
    widen(Float8::kE5m2);
  }
}

// Transposes each 8 x 8 square where it lies. Rows for which `exists` is false become zeros.
template <int kColumns, typename Tile, typename Exists>
__device__ __forceinline__ void transpose_squares(Tile rows, const Exists& exists) {
  const int row = quotient(fresh_lane(), 4);
  const bool kept_rows[2] = {exists(row), exists(8 + row)};
  constexpr int kAtOnce = kColumns % 64 == 0 ? 4 : 2;
  static_assert(kColumns % (16 * kAtOnce) == 0);
#pragma unroll 1
  for (int first = 0; first < kColumns; first += 16 * kAtOnce) {
    const Tile own{rows.address({0, first})};
    uint32_t squares[kAtOnce][4];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) MatrixCopy<FragmentA>::load_transposed(own, {0, 16 * i}, squares[i]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) squares[i][j] = kept_rows[j % 2] ? squares[i][j] : 0;
      MatrixCopy<FragmentA>::store(own, {0, 16 * i}, squares[i]);
    }
  }
}

// The values for which `exists` is false become zeros.
template <int kColumns, typename Exists>
__device__ __forceinline__ void clear_values(SidewaysTile values, const Exists& exists) {
  const int lane = fresh_lane();
  if (exists(lane & 15)) return;
#pragma unroll 1
  for (int column = quotient(lane, 16); column < kColumns; column += 2)
    values.address({(lane & 8) + (column & 7), column & -8})[lane & 7] = 0;
}

// From BF16 to FP16, with the largest finite magnitude from 2^14 to 2^15. Returns what 1 then stands for.
template <int kColumns, typename Tile>
__device__ __forceinline__ float narrow_rows(Tile rows) {
  constexpr uint32_t kInfinite = 0xFF;
  uint32_t exponent = 15;  // So that the unit stays normal.
  for_own_octets<kColumns>(rows, [&](const uint16_t* octet) TW_INLINE_LAMBDA {
    const Words4 words = load_words(octet);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const uint32_t own = words.at[i / 2] >> (i % 2 * 16 + 7) & kInfinite;
      exponent = max(exponent, own == kInfinite ? 0 : own);
    }
  });
  exponent = warp_reduce(exponent, [](uint32_t a, uint32_t b) { return max(a, b); });
  const auto factor = bits_as<float>((254 + 14 - exponent) << 23);
  for_own_octets<kColumns>(rows, [&](uint16_t* octet) TW_INLINE_LAMBDA {
    Words4 words = load_words(octet);
#pragma unroll
    for (uint32_t& pair : words.at)
      pair = pack_pair<ValueType::kF16>(from_bf16(pair) * factor, from_bf16(pair >> 16) * factor);
    store_words(octet, words);
  });
  return bits_as<float>((exponent - 14) << 23);
}

}  // namespace tw::gpu
