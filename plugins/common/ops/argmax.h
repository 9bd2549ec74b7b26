// Argmax: its call, and the order of candidates that every plugin shares.
#pragma once

#include "common/util/indices.h"
#include "common/util/matrix.h"
#include "common/util/rank.h"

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

  // The best of `best` and of an octet's candidates. A candidate is a `ranked_column`.
  [[nodiscard]] TW_HOST_DEVICE uint64_t best_of(uint64_t best, const Octet& values, int column) const {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const uint64_t own = ranked_column(values.at[i], column + i);
      best = column + i < columns && own > best ? own : best;
    }
    return best;
  }

  TW_HOST_DEVICE void store(int row, uint64_t best) const { indices.store(row, column_of(best)); }
};

}  // namespace tw
