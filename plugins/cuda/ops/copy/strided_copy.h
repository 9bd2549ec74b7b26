// The kernels of the strided copy.
#pragma once

#include <bit>

#include "common/ops/strided_copy.h"
#include "cuda/copy/ragged_atom.h"

namespace tw::gpu {

inline constexpr int kCopyThreads = 256;
inline constexpr int kTransposedSide = 64;

// A square that is written along the source's rows and read along the destination's, `kCount` elements a thread.
template <typename T, int kCount>
struct Transposition {
  static constexpr unsigned kAtomsInRow = kTransposedSide / kCount;
  static constexpr int kAtomBits = std::countr_zero(sizeof(T) * kCount);
  // A warp reads rows that lie `kCount` apart, so those get different banks.
  using Tile = SharedTile<
      T, kTransposedSide, kTransposedSide,
      Swizzle<std::countr_zero(kAtomsInRow), kAtomBits, kAtomBits + std::countr_zero(unsigned{kTransposedSide})>>;
  using Threads = Layout<kCopyThreads / kAtomsInRow, kAtomsInRow>;
  using Copy = TiledCopy<RaggedAtom<T, kCount>, Threads, Layout<kTransposedSide / Threads::kRows, 1>>;
};

// A unit is a thread's run along the first dimension or, if the call transposes, a block's square.
struct CopyParams {
  CopyCall call;
  uint64_t units;
  uint64_t units_along[2];  // The first two dimensions.
};

const void* copy_kernel(Conversion conversion, bool transposes);

}  // namespace tw::gpu
