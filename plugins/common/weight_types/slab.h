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
inline constexpr int kSlabPairs = kSlabRows / 2;
inline constexpr int kPanelColumns = 64;  // Half a slab.
inline constexpr int kStepColumns = 16;   // The K of one 16-bit MMA.
// Tokens that are multiplied in pieces come in multiples of this, which wastes no part of the widest tile.
inline constexpr int kPieceRows = 256;
// The same for a dense weight's rows. Its tiles' heights must divide this, or they would write the next piece's y.
inline constexpr int kDensePieceRows = 768;

// A second float beside each scale.
enum class Extra : uint8_t { kNone, kOffset, kFloatZero };

// What the columns of one span of one row share, decoded.
struct SpanParams {
  float scale = 0;
  int zero = 0;
  float extra = 0;
  float exact_scale = 0;  // Only of a type whose `scale` may be off by its last bit.
};

// A thread has two neighbouring rows.
struct PairParams {
  SpanParams rows[2];
};

// Which parameters one weight has. Import chooses them for the types with float scales; the others fix them.
struct ScaleFormat {
  int32_t span = 0;                  // Packed columns that share a scale: 16, 32, 64 or 128.
  ValueType type = ValueType::kF32;  // Of the scales and extras.
  Extra extra = Extra::kNone;
  bool has_zeros = false;  // Else every zero is `common_zero`.
  uint8_t common_zero = 0;
  uint8_t pair_shift = 0;  // If a type allows it, 2^this neighbouring pairs of rows share their float scales.
  // If a type allows it: each row has one scale, and its zero is the middle level. Slabs then have no parameters. The
  // scale takes the place of the row's bound, and multiplies the row's sums.
  bool by_rows = false;

  // In a slab. Kernels call it, so it does not divide.
  [[nodiscard]] TW_HOST_DEVICE int spans() const {
    return (span <= 16 ? 4 : 0) + (span <= 32 ? 2 : 0) + (span <= 64 ? 2 : 1);
  }

  // Kernels compute (level - zero) x scale + this, whichever kind the extra is.
  [[nodiscard]] TW_HOST_DEVICE float addend(const SpanParams& p) const {
    return extra == Extra::kFloatZero ? -p.extra * p.scale : p.extra;
  }

  // `level` is what a code stands for.
  [[nodiscard]] TW_HOST_DEVICE float weight(float level, const SpanParams& p) const {
    const float steps = level - static_cast<float>(p.zero);
    return extra == Extra::kNone ? steps * p.scale : fmaf(steps, p.scale, addend(p));
  }
};

}  // namespace tw
