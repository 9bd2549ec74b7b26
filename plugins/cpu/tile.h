// One thread's unit of work: 64 weight rows times some tokens.
#pragma once

#include <vector>

#include "common/ops/linear.h"
#include "common/util/range.h"
#include "cpu/staged_row.h"

namespace tw::cpu {

inline constexpr int kTileTokens = 96;

struct Tile {
  float* x;     // The first token's staged row.
  int columns;  // Of a staged row: the weight's packed ones.
  int batch;
  int first_token;
  int tokens;
  int row_block;
  bool int8;  // Mode a8: x and the weights are whole numbers.

  [[nodiscard]] float* floats(int token) const { return x + token * staged_pitch(columns); }
  [[nodiscard]] WholeRow whole(int token) const { return {floats(token), columns}; }
};

using Sums = float[kTileTokens][kSlabRows];

struct TileKernel {
  const char* name;
  void (*stage)(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged);
  void (*run)(const LinearCall& call, const Tile& tile, Sums& sums);
  void (*finish)(const Epilogue& epilogue, const Tile& tile, const Sums& sums);
};

// The kernels that this CPU can run, fastest first. With a name, that one alone.
std::vector<TileKernel> tile_kernels(const char* name);

}  // namespace tw::cpu
