// Argmax: its call, and the order of candidates that every plugin shares.
#pragma once

#include "common/util/indices.h"
#include "common/util/matrix.h"

namespace tw {

struct ArgmaxSpec {};

// Of at least one row.
struct ArgmaxCall {
  Matrix x;
  Indices indices;  // Written.
  int32_t rows = 0;
  int32_t columns = 0;
  void* stream = nullptr;
  bool overlap = false;

  // The best of `best` and of an octet's candidates. A candidate is a value's rank above its column's complement.
  [[nodiscard]] TW_HOST_DEVICE uint64_t best_of(uint64_t best, const Octet& values, int column) const {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const uint64_t own = uint64_t{rank(values.at[i])} << 32 | static_cast<uint32_t>(~(column + i));
      best = column + i < columns && own > best ? own : best;
    }
    return best;
  }

  TW_HOST_DEVICE void store(int row, uint64_t best) const {
    const auto column = static_cast<int32_t>(~best);
    if (indices.wide) {
      static_cast<int64_t*>(const_cast<void*>(indices.data))[row * indices.stride] = column;
    } else {
      static_cast<int32_t*>(const_cast<void*>(indices.data))[row * indices.stride] = column;
    }
  }

 private:
  TW_HOST_DEVICE static uint32_t rank(float value) {
    const auto bits = bits_as<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000) return ~0U;
    return bits == magnitude ? 0x80000000 + magnitude : 0x80000000 - magnitude;
  }
};

}  // namespace tw
