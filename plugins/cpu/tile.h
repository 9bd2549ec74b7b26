// One thread's unit of work: 64 weight rows times some tokens, through to the epilogue.
#pragma once

#include <vector>

#include "common/ops/linear.h"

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

struct TileKernel {
  const char* name;
  void (*run)(const LinearCall& call, const Tile& tile);
};

// The kernels that this CPU can run, fastest first.
std::vector<TileKernel> tile_kernels();

}  // namespace tw::cpu
