// The heads' norms, the rotary embedding and the cache write in one: its call, and where each head comes from and goes.
#pragma once

#include "common/ops/kv_write.h"
#include "common/ops/rotary.h"
#include "common/ops/row_norm.h"

namespace tw {

inline constexpr int kMaxWrittenHead = 576;

struct RotaryWriteSpec {};

// Of at least one token.
struct RotaryWriteCall {
  RotaryCall rotary;  // Its key is only read.
  KvWriteCall write;
  RowNorm query_norm;
  RowNorm key_norm;
  void* stream = nullptr;
  bool overlap = false;

  // The query's, then the key's, then the value's.
  [[nodiscard]] TW_HOST_DEVICE int heads() const { return rotary.query_heads + 2 * write.heads; }
};

// One of a token's heads, as pairs of elements: first those that are turned, then the others with their neighbours.
struct WrittenHead {
  // Reads no tensor.
  TW_HOST_DEVICE WrittenHead(const RotaryWriteCall& whole, int own_token, int index)
      : call(whole), token(own_token), leads(index == 0), is_query(index < whole.rotary.query_heads) {
    const int written = index - call.rotary.query_heads;
    const bool is_value = written >= call.write.heads;
    side = &call.write.sides[is_value ? 1 : 0];
    head = is_value ? written - call.write.heads : written;
    x = is_query
            ? call.rotary.query.of_batch(index)
            : Matrix{const_cast<void*>(side->source), side->token_stride, side->element_stride, call.rotary.key.type};
    start = token * x.row_stride + (is_query ? 0 : head * side->head_stride);
    size = side->cache.head_size;
    turned = is_value ? 0 : int{call.rotary.pairs};
    if (!is_value) norm = is_query ? call.query_norm : call.key_norm;
  }

  [[nodiscard]] TW_HOST_DEVICE int element(int pair, int i) const {
    return pair < turned && !call.rotary.interleaved ? pair + i * turned : 2 * pair + i;
  }

  // All that follows needs them.
  TW_HOST_DEVICE void read_indices() {
    position = call.rotary.positions.at(token);
    slot = call.write.slots.at(token);
    if (!is_query && call.write.conversion.to_size == 1) scale = side->cache.scale(head);
  }

  [[nodiscard]] TW_HOST_DEVICE bool turns(int pair) const {
    return pair < turned && position >= 0 && position < call.rotary.position_count;
  }

  // Whether the head is stored. Of the callers that share it, one is `first`.
  [[nodiscard]] TW_HOST_DEVICE bool admits(bool first) const {
    if (leads && first && position >= call.rotary.position_count) call.rotary.skipped.increment();
    return call.write.admits(slot, leads && first) || is_query;
  }

  [[nodiscard]] TW_HOST_DEVICE int64_t cache_offset(int at) const {
    const int32_t block_size = call.write.block_size;
    const auto block = static_cast<int64_t>(static_cast<uint64_t>(slot) / static_cast<uint32_t>(block_size));
    return side->cache.offset(block, static_cast<int>(slot - block * block_size), head, at);
  }

  TW_HOST_DEVICE void store(int at, float value) const {
    if (is_query) {
      store_float(x.data, start + at * x.column_stride, x.type, value);
      return;
    }
    const CacheConversion& conversion = call.write.conversion;
    const int64_t offset = cache_offset(at);
    const float rounded = round_to(value, x.type);
    if (conversion.to_size == 1) {
      static_cast<uint8_t*>(side->cache.data)[offset] = conversion.apply<uint8_t>(bits_as<uint32_t>(rounded), scale);
    } else {
      store_float(side->cache.data, offset, conversion.to, rounded);
    }
  }

  const RotaryWriteCall& call;
  int token;
  bool leads;
  bool is_query;
  const KvSide* side;  // A query has the size of the keys' side.
  int head;            // In the cache.
  Matrix x;
  int64_t start;
  int size;
  int turned;
  RowNorm norm;
  int64_t position = 0;
  int64_t slot = 0;
  float scale = 1;
};

}  // namespace tw
