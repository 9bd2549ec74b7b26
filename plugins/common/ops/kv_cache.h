// A paged cache of keys or values. Every layout is one set of strides.
#pragma once

#include "common/util/float8.h"

namespace tw {

// What a cache holds. The FP8 types come with a scale.
enum class CacheType : uint8_t { kF16, kBf16, kF32, kE4m3, kE5m2 };

TW_HOST_DEVICE constexpr bool is_float8(CacheType type) { return type >= CacheType::kE4m3; }
TW_HOST_DEVICE constexpr int size_of(CacheType type) {
  if (is_float8(type)) return 1;
  return type == CacheType::kF32 ? 4 : 2;
}
// For an FP8 cache.
TW_HOST_DEVICE constexpr Float8 float8_of(CacheType type) {
  return type == CacheType::kE4m3 ? Float8::kE4m3 : Float8::kE5m2;
}
// For any other, and back.
TW_HOST_DEVICE constexpr ValueType element_of(CacheType type) { return static_cast<ValueType>(type); }
TW_HOST_DEVICE constexpr CacheType cache_of(ValueType type) { return static_cast<CacheType>(type); }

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

  // Within a head whose `element_stride` is 1.
  [[nodiscard]] TW_HOST_DEVICE int64_t chunked_offset(int element) const {
    return (element >> chunk_shift) * chunk_stride + (element & ((1 << chunk_shift) - 1));
  }

  [[nodiscard]] TW_HOST_DEVICE float scale(int head) const {
    return first_scale.address != nullptr ? first_scale.address[head * scale_stride] : first_scale.value;
  }
};

}  // namespace tw
