// The layouts of a KV cache, written from the header's definitions.
#pragma once

#include "support/buffer.h"

namespace test {

inline constexpr int64_t kLayouts[] = {TW_KV_NHD, TW_KV_HND, TW_KV_SPLIT};

struct CacheShape {
  int64_t layout = TW_KV_NHD;
  tw_dtype dtype = tilewright::kFloat16;
  int64_t blocks = 7;
  int64_t block_size = 16;
  int64_t heads = 3;
  int64_t head_sizes[2] = {64, 64};  // Of keys, then of values: each function's `side`.

  [[nodiscard]] int64_t slots() const { return blocks * block_size; }

  [[nodiscard]] Extents extents(int side) const {
    const int64_t x = 128 / dtype.bits;
    if (layout == TW_KV_NHD) return {blocks, block_size, heads, head_sizes[side]};
    if (layout == TW_KV_HND) return {blocks, heads, block_size, head_sizes[side]};
    if (side == 0) return {blocks, heads, head_sizes[side] / x, block_size, x};
    return {blocks, heads, head_sizes[side], block_size};
  }

  [[nodiscard]] Extents index(int side, int64_t slot, int64_t head, int64_t element) const {
    const int64_t x = 128 / dtype.bits;
    const int64_t block = slot / block_size;
    const int64_t position = slot % block_size;
    if (layout == TW_KV_NHD) return {block, position, head, element};
    if (layout == TW_KV_HND) return {block, head, position, element};
    if (side == 0) return {block, head, element / x, position, element % x};
    return {block, head, element, position};
  }
};

}  // namespace test
