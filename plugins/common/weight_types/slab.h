// What all packed weight types share. A weight is cut into slabs of 64 rows x 128 columns, and a slab is one contiguous
// piece of memory: its codes, then its parameters (scales and the like). docs/architecture.md has a picture.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/util/value_types.h"

namespace tw {

inline constexpr int kSlabRows = 64;
inline constexpr int kSlabColumns = 128;
inline constexpr int kBandRows = 16;  // One warp's share of a slab.
inline constexpr int kSlabBands = kSlabRows / kBandRows;
inline constexpr int kPanelColumns = 64;  // Half a slab.
inline constexpr int kStepColumns = 16;   // The K of one 16-bit MMA.
// A dense weight may be multiplied in pieces of a multiple of this many rows, so its tiles' heights divide it.
inline constexpr int kPieceRows = 256;

// A second float beside each scale.
enum class Extra : uint8_t { kNone, kOffset, kFloatZero };

// What the columns of one span of one row share, decoded.
struct SpanParams {
  float scale = 0;
  int zero = 0;
  float extra = 0;
};

// Which parameters one weight has. Import chooses them for INT4; other types fix them.
struct ScaleFormat {
  int32_t span = 0;                  // Packed columns that share a scale: 16, 32, 64 or 128.
  ValueType type = ValueType::kF32;  // Of the scales and extras.
  Extra extra = Extra::kNone;
  bool has_zeros = false;  // Else every zero is `common_zero`.
  uint8_t common_zero = 0;

  // Kernels compute (code - zero) x scale + this, whichever kind the extra is.
  [[nodiscard]] TW_HOST_DEVICE float addend(const SpanParams& p) const {
    return extra == Extra::kFloatZero ? -p.extra * p.scale : p.extra;
  }

  [[nodiscard]] TW_HOST_DEVICE float weight(int code, const SpanParams& p) const {
    const auto steps = static_cast<float>(code - p.zero);
    return extra == Extra::kNone ? steps * p.scale : fmaf(steps, p.scale, addend(p));
  }
};

}  // namespace tw
