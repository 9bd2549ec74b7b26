// One thread's unit of work: 64 weight rows times some tokens.
#pragma once

#include <vector>

#include "common/ops/linear.h"
#include "common/util/range.h"

namespace tw::cpu {

inline constexpr int kTileTokens = 96;

struct Tile {
  const float* x;  // The first token's staged row.
  int64_t pitch;
  int batch;
  int first_token;
  int tokens;
  int row_block;
  bool int8;  // Mode a8: x and the weights are whole numbers, and each row of x is followed by its scale.
};

using Sums = float[kTileTokens][kSlabRows];

struct TileKernel {
  const char* name;
  void (*run)(const LinearCall& call, const Tile& tile, Sums& sums);  // It leaves the epilogue to its caller.
};

// The kernels that this CPU can run, fastest first. With a name, that one alone.
std::vector<TileKernel> tile_kernels(const char* name);

}  // namespace tw::cpu
