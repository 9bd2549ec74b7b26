// The limits that the header documents. They keep a row, column or tile index inside 32 bits.
#pragma once

#include <cstdint>

namespace tw {

inline constexpr int64_t kMaxM = int64_t{1} << 30;
inline constexpr int64_t kMaxN = int64_t{1} << 24;
inline constexpr int64_t kMaxK = int64_t{1} << 20;
inline constexpr int64_t kMaxElements = int64_t{1} << 38;  // Of a weight, and of an output.
inline constexpr int64_t kMaxEntries = int64_t{1} << 30;   // Of an Ortho stream.
inline constexpr int64_t kMaxSources = 4096;
inline constexpr int64_t kMinGroupSize = 16;

}  // namespace tw
