// A paged cache of keys or values. Every layout is one set of strides.
#pragma once

#include "common/util/float8.h"

namespace tw {

// Strides are in elements. A head's elements lie in chunks, or all in one.
struct KvCache {
  void* data = nullptr;
  int64_t block_stride = 0;
  int64_t position_stride = 0;
  int64_t head_stride = 0;
  int64_t chunk_stride = 0;
  int64_t element_stride = 0;
  int32_t chunk_shift = 30;
  int32_t head_size = 0;
  Scalar<float> first_scale{1.0F};  // Of an FP8 cache.
  int64_t scale_stride = 0;

  [[nodiscard]] TW_HOST_DEVICE int64_t offset(int64_t block, int position, int head, int element) const {
    return block * block_stride + position * position_stride + head * head_stride +
           (element >> chunk_shift) * chunk_stride + (element & ((1 << chunk_shift) - 1)) * element_stride;
  }

  [[nodiscard]] TW_HOST_DEVICE float scale(int head) const {
    return first_scale.address != nullptr ? first_scale.address[head * scale_stride] : first_scale.value;
  }
};

}  // namespace tw
