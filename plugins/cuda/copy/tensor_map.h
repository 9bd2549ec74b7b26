// What TmaAtom's kernels and the host's TiledMatrix agree on.
#pragma once

#include <cstdint>

namespace tw::gpu {

inline constexpr int kTmaTileColumns = 64;

// What a map's third dimension is used for. Its fourth is the batch.
enum class Fold : uint8_t {
  kNone,
  kPanels,  // One copy brings several neighbouring tiles. Rows must end, and each copy start, where a tile does.
  kHalves   // A tile's rows come in turn from the matrix's first and second half.
};

// What a kernel must know of a map, which it cannot read.
struct MapShape {
  Fold fold = Fold::kNone;
  bool batched = false;
};

}  // namespace tw::gpu
