// A batch of uneven sequences, each with its state in a slot of a pool. The indices may hold anything.
#pragma once

#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

struct Sequence {
  int first = 0;
  int tokens = 0;  // 0 if it is to touch nothing.
  int64_t slot = 0;
  bool is_fresh = false;
  bool is_skipped = false;
};

struct Sequences {
  Indices starts;
  Indices slots;
  Indices lengths;  // If it has data.
  int32_t count = 0;
  int32_t tokens = 0;  // Of all.
  int64_t pool_slots = 0;
  Counter skipped;

  [[nodiscard]] TW_HOST_DEVICE Sequence at(int index) const {
    // Without a branch between the loads, a GPU waits once for all of them.
    const int length = narrow(lengths.data != nullptr ? lengths : starts, index);
    const int64_t slot = slots.at(index);
    const int first = start(index);
    const int own = start(index + 1) - first;
    const bool is_fresh = lengths.data != nullptr && length <= own;
    const bool runs = own > 0 && slot >= 0 && slot < pool_slots;
    return {first, runs ? own : 0, slot, is_fresh, own > 0 && slot >= pool_slots};
  }

  // The last sequence that starts at or before a token, or else the first. The token may lie outside it.
  [[nodiscard]] TW_HOST_DEVICE Sequence around(int token) const {
    int low = 0;
    for (int span = count; span > 1; span -= span / 2) low += start(low + span / 2) <= token ? span / 2 : 0;
    return at(low);
  }

 private:
  TW_HOST_DEVICE static int narrow(Indices indices, int index) {
    return static_cast<const int32_t*>(indices.data)[index * indices.stride];
  }
  [[nodiscard]] TW_HOST_DEVICE int start(int index) const {
    const int given = narrow(starts, index);
    return given < 0 ? 0 : min_of(given, tokens);
  }
};

struct StatePool {
  Matrix first;
  int64_t slot_bytes = 0;

  [[nodiscard]] TW_HOST_DEVICE Matrix of(const Sequence& sequence) const {
    Matrix own = first;
    own.data = static_cast<uint8_t*>(own.data) + sequence.slot * slot_bytes;
    return own;
  }
};

}  // namespace tw
