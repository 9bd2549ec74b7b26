// The list of a grouped product's tiles. Only the device knows how many tokens each expert has, so a small kernel
// writes the list, and the GEMM's blocks look their work up in it. Plain arithmetic: the host's tests run it too.
//
// An expert's tokens are cut into tiles of nearly equal width, each with an entry. A unit of work is one such tile
// times one tile of weight rows. The widest tiles come first, so that blocks which take units in turn end together.
#pragma once

#include <cstdint>

#include "cuda/gemm/shared/work_source.h"

namespace tw::gpu {

inline constexpr int kMostSteps = 8;  // In a tile.
// So many of an expert's tiles take the same weight rows one after another, and thereby share them through L2.
inline constexpr int kStripeTiles = 8;

struct alignas(16) ListEntry {
  int32_t expert = 0;
  Range tokens{0, 0};  // All of the expert's rows of x. There are none in the entries past the last tile.
  int32_t index = 0;   // Among the expert's tiles.
};

// How tokens are cut into tiles.
struct TileCut {
  int32_t tokens = 0;      // The most in a tile.
  int32_t step_shift = 0;  // Tiles start at multiples of 2^this tokens into their expert's.

  [[nodiscard]] TW_HOST_DEVICE int tiles(int count) const {
    return count <= tokens ? min_of(count, 1) : ceil_div(count, tokens);
  }
  [[nodiscard]] TW_HOST_DEVICE int steps(int count) const { return (count + (1 << step_shift) - 1) >> step_shift; }
  // Of the widest tile of an expert that has tokens.
  [[nodiscard]] TW_HOST_DEVICE int widest_steps(int count) const { return ceil_div(steps(count), tiles(count)); }
  // However `rows` tokens fall on the experts.
  [[nodiscard]] int most_tiles(int rows, int experts) const {
    return (rows + min_of(rows, experts) * (tokens - 1)) / tokens;
  }

  // `row_unit` counts an entry's `row_units` units of work.
  [[nodiscard]] TW_HOST_DEVICE TileIndex tile(const ListEntry& entry, int row_unit, int row_units) const {
    const auto [first, count] = entry.tokens;
    if (count <= tokens) return {row_unit, 0, entry.expert, entry.tokens};
    const int all = tiles(count);
    const int stripe = entry.index & -kStripeTiles;
    const int stripe_tiles = min_of(kStripeTiles, all - stripe);
    const int within = (entry.index - stripe) * row_units + row_unit;
    const int rows = quotient(within, stripe_tiles);
    const int own = stripe + within - rows * stripe_tiles;
    const auto start = [&](int index) { return min_of(quotient(steps(count) * index, all) << step_shift, count); };
    return {rows, 0, entry.expert, {first + start(own), start(own + 1) - start(own)}};
  }
};

struct TileList {
  ListEntry* entries = nullptr;
  int32_t capacity = 0;
  TileCut cut;
};

// What the host expects of a run, by which it chooses a kernel.
struct ExpertLoad {
  double experts;  // That have tokens.
  double tokens;   // Of each, on average.
};

}  // namespace tw::gpu
