// Tokens' keys and values on their way into the caches.
#pragma once

#include "common/ops/kv_cache.h"
#include "common/util/conversion.h"
#include "common/util/indices.h"

namespace tw {

// From a token's elements to a cache's.
struct CacheConversion : Conversion {
  Float8 float8{};  // Of a cache whose elements are bytes.

  static CacheConversion between(ValueType from, CacheType to) {
    if (!is_float8(to)) return {Conversion::between(from, element_of(to))};
    return {{static_cast<uint8_t>(size_of(from)), 1, from}, float8_of(to)};
  }

  template <typename To, typename From>
  [[nodiscard]] TW_HOST_DEVICE To apply(From bits, float scale) const {
    if constexpr (sizeof(To) == 1) {
      const float scaled = value(bits) / scale;
      return float8 == Float8::kE4m3 ? to_float8<Float8::kE4m3>(scaled) : to_float8<Float8::kE5m2>(scaled);
    } else {
      return Conversion::apply<To>(bits);
    }
  }

  // Returns `visit(From{}, To{})`.
  template <typename Visit>
  auto visit_words(const Visit& visit) const {  // NOLINT(modernize-use-nodiscard): that may be void.
    const auto from_word = [&](auto word) {
      if (to_size == 1) return visit(word, uint8_t{});
      return to_size == 2 ? visit(word, uint16_t{}) : visit(word, uint32_t{});
    };
    return from_size == 2 ? from_word(uint16_t{}) : from_word(uint32_t{});
  }
};

// The keys, or the values. Values that are a part of the keys have heads of size 0.
struct KvSide {
  const void* source = nullptr;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
  int64_t element_stride = 0;
  KvCache cache;

  [[nodiscard]] TW_HOST_DEVICE int64_t source_offset(int token, int head, int element) const {
    return token * token_stride + head * head_stride + element * element_stride;
  }
};

struct KvWriteSpec {};

// Of at least one token.
struct KvWriteCall {
  Indices slots;
  int32_t tokens = 0;
  int32_t heads = 0;
  int32_t block_size = 0;
  CacheConversion conversion;
  int64_t slot_count = 0;  // Of the caches.
  KvSide sides[2];
  Counter skipped;
  void* stream = nullptr;
  bool overlap = false;

  // Of the callers that share a token, one `leads`.
  [[nodiscard]] TW_HOST_DEVICE bool admits(int64_t slot, bool leads) const {
    if (slot >= slot_count && leads) skipped.increment();
    return slot >= 0 && slot < slot_count;
  }
};

}  // namespace tw
