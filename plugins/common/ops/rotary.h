// The rotary embedding: its call, and the arithmetic that every plugin shares.
#pragma once

#include "common/util/divisor.h"
#include "common/util/indices.h"
#include "common/util/pending_octet.h"

namespace tw {

struct RotarySpec {};

TW_HOST_DEVICE void turn_pair(float (&pair)[2], float cosine, float sine) {
  const float a = pair[0];
  pair[0] = multiply_add(a, cosine, -pair[1] * sine);
  pair[1] = multiply_add(pair[1], cosine, a * sine);
}

// Of at least one token. An absent matrix has no data.
struct RotaryCall {
  Matrix query;  // A row for each token and a batch for each head, as has the key.
  Matrix key;
  Matrix cosines;
  Matrix sines;
  Indices positions;
  int64_t position_count = 0;
  Counter skipped;
  int32_t tokens = 0;
  int32_t query_heads = 0;
  int32_t key_heads = 0;
  Divisor pairs;
  bool interleaved = false;
  void* stream = nullptr;
  bool overlap = false;

  TW_HOST_DEVICE static PendingFloat entry(const Matrix& table, int64_t position, int pair) {
    return {table, position * table.row_stride + pair * table.column_stride};
  }

  [[nodiscard]] TW_HOST_DEVICE int token_pairs() const { return (query_heads + key_heads) * pairs; }

  // One of those.
  TW_HOST_DEVICE void turn(int token, int index) const {
    const int head = pairs.quotient(index);
    const int pair = index - head * pairs;
    const Matrix x = head < query_heads ? query.of_batch(head) : key.of_batch(head - query_heads);
    const int64_t first = token * x.row_stride + (interleaved ? 2 * pair : pair) * x.column_stride;
    const int64_t second = first + (interleaved ? 1 : int{pairs}) * x.column_stride;
    const int64_t position = positions.at(token);
    const PendingFloat a(x, first);
    const PendingFloat b(x, second);
    if (position >= position_count && index == 0) skipped.increment();
    if (position < 0 || position >= position_count) return;
    const PendingFloat cosine = entry(cosines, position, pair);
    const PendingFloat sine = entry(sines, position, pair);
    float turned[2] = {a.get(), b.get()};
    turn_pair(turned, cosine.get(), sine.get());
    store_float(x.data, first, x.type, turned[0]);
    store_float(x.data, second, x.type, turned[1]);
  }
};

}  // namespace tw
