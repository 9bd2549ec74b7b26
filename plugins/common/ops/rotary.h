// The rotary embedding: its call, and the arithmetic that every plugin shares.
#pragma once

#include "common/util/divisor.h"
#include "common/util/indices.h"
#include "common/util/pending_octet.h"

namespace tw {

struct RotarySpec {};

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
    const PendingFloat cosine(cosines, position * cosines.row_stride + pair * cosines.column_stride);
    const PendingFloat sine(sines, position * sines.row_stride + pair * sines.column_stride);
    const float turned[2] = {multiply_add(a.get(), cosine.get(), -b.get() * sine.get()),
                             multiply_add(b.get(), cosine.get(), a.get() * sine.get())};
    store_float(x.data, first, x.type, turned[0]);
    store_float(x.data, second, x.type, turned[1]);
  }
};

}  // namespace tw
