// Floats as integers in the same order.
#pragma once

#include "common/util/value_types.h"

namespace tw {

// Both zeros have one rank, NaN has the highest, and nothing has 0.
TW_HOST_DEVICE uint32_t rank_of(float value) {
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return ~0U;
  return bits == magnitude ? 0x80000000 + magnitude : 0x80000000 - magnitude;
}

// The inverse, for a number.
TW_HOST_DEVICE float of_rank(uint32_t rank) { return bits_as<float>(rank >= 0x80000000 ? rank - 0x80000000 : -rank); }

// The largest of these is the first column that has the largest value.
TW_HOST_DEVICE uint64_t ranked_column(float value, int column) {
  return uint64_t{rank_of(value)} << 32 | static_cast<uint32_t>(~column);
}
TW_HOST_DEVICE int32_t column_of(uint64_t ranked) { return static_cast<int32_t>(~ranked); }
TW_HOST_DEVICE float value_of(uint64_t ranked) { return of_rank(static_cast<uint32_t>(ranked >> 32)); }

}  // namespace tw
