// A tiled copy is an atom, a layout of threads and a layout of each thread's atoms. It moves a tile between memory
// and registers.
#pragma once

#include "cuda/copy/layout.h"

namespace tw::gpu {

// One load or store of `kCount` neighbouring elements, 16 bytes at most.
template <typename T, int kCount>
struct VectorAtom {
  static constexpr int kElements = kCount;
  struct alignas(sizeof(T) * kCount) Value {
    T at[kCount];
  };
  static_assert(sizeof(Value) <= 16);

  TW_HOST_DEVICE static Value load(const T* address) { return *reinterpret_cast<const Value*>(address); }
  TW_HOST_DEVICE static void store(T* address, const Value& value) { *reinterpret_cast<Value*>(address) = value; }
};

// Each thread has a block of `Values` atoms, and the blocks lie as `Threads` says. All that is repeated `kRepeats`
// times along the rows.
template <typename AtomType, typename Threads, typename Values = Layout<1, 1>, int kRepeats = 1>
struct TiledCopy {
  using Atom = AtomType;
  static constexpr int kThreads = Threads::kSize;
  static constexpr int kValues = Values::kSize * kRepeats;
  static constexpr int kRows = Threads::kRows * Values::kRows;
  static constexpr int kColumns = Threads::kColumns * Values::kColumns * Atom::kElements * kRepeats;

  // One thread's share.
  struct Fragment {
    typename Atom::Value at[kValues];
  };

  // The first element of a thread's atom, in a copy that starts at `origin`.
  TW_HOST_DEVICE static constexpr Coord coord(int thread, int value, Coord origin = {}) {
    const Coord block = Threads::coord(thread);
    const Coord within = Values::coord(value / kRepeats);
    return {origin.row + block.row * Values::kRows + within.row,
            origin.column + (block.column * Values::kColumns + within.column) * Atom::kElements +
                value % kRepeats * (kColumns / kRepeats)};
  }

  template <typename Tile>
  TW_HOST_DEVICE static auto* address(const Tile& tile, int thread, int value, Coord origin = {}) {
    return tile.address(coord(thread, 0), coord(0, value, origin));
  }

  template <typename Tile>
  TW_HOST_DEVICE static bool exists(const Tile& tile, int thread, int value, Coord origin = {}) {
    return tile.contains(coord(thread, 0), coord(0, value, origin));
  }

  // Atoms past the tile's edge read as zero.
  template <typename Tile>
  TW_HOST_DEVICE static Fragment load(const Tile& tile, int thread, Coord origin = {}) {
    Fragment fragment;
    TW_UNROLL
    for (int value = 0; value < kValues; ++value) {
      fragment.at[value] = exists(tile, thread, value, origin) ? Atom::load(address(tile, thread, value, origin))
                                                               : typename Atom::Value{};
    }
    return fragment;
  }

  // Atoms past the tile's edge are not written.
  template <typename Tile>
  TW_HOST_DEVICE static void store(const Tile& tile, int thread, const Fragment& fragment, Coord origin = {}) {
    TW_UNROLL
    for (int value = 0; value < kValues; ++value) {
      if (exists(tile, thread, value, origin)) Atom::store(address(tile, thread, value, origin), fragment.at[value]);
    }
  }
};

// The most rows, a power of two that divides `rows`, that `threads` cover with eight each.
TW_HOST_DEVICE constexpr int rows_at_once(int rows, int threads) {
  int count = 1;
  while (2 * count * 8 <= threads && rows % (2 * count) == 0) count *= 2;
  return count;
}

// Whole rows, by up to `kThreads` threads. Eight take a cache line, and the row's further lines need no new address.
template <typename T, int kRows, int kColumns, int kThreads, int kAtOnce = rows_at_once(kRows, kThreads)>
using RowsCopy = TiledCopy<VectorAtom<T, 16 / sizeof(T)>, Layout<kAtOnce, 8>, Layout<kRows / kAtOnce, 1>,
                           kColumns * sizeof(T) / 128>;

}  // namespace tw::gpu
