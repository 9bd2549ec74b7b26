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

// A staged row has floats, in the order of the weight's bytes. For INT4 in mode a8 it has 16-bit integers instead, and
// this is where that of a panel's byte lies. GridDecoder says why.
constexpr int short_of_byte(int byte) { return (byte & -32) + byte % 2 * 16 + byte % 32 / 2; }

using Sums = float[kTileTokens][kSlabRows];

struct TileKernel {
  const char* name;
  void (*stage)(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged);
  void (*run)(const LinearCall& call, const Tile& tile, Sums& sums);  // It leaves the epilogue to its caller.
};

// The kernels that this CPU can run, fastest first. With a name, that one alone.
std::vector<TileKernel> tile_kernels(const char* name);

}  // namespace tw::cpu
