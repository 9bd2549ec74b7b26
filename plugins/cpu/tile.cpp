// Four weight rows at a time are decoded into a strip that stays in L1, and every token is multiplied against it.
// The code is written once, on the compiler's vectors, and inlined into one entry point for each instruction set.
#include "cpu/tile.h"

#include <algorithm>
#include <cstring>

namespace tw::cpu {
namespace {

constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));

// 4 rows x 3 tokens of sums, 3 tokens' values and 1 of weights fill AVX2's 16 registers.
constexpr int kStripRows = 4;
constexpr int kStripTokens = 3;
constexpr int kStripSlabs = 8;
constexpr int kSlabVectors = kSlabColumns / kLanes;

using Strip = Floats[kStripSlabs * kSlabVectors][kStripRows];
using Sums = float[kTileTokens][kSlabRows];

// One row's parameters for each lane of a panel's vectors.
struct LaneParams {
  Floats scale;
  Ints zero;
  Floats addend;
};

// Any eight aligned bytes of a panel hold the same steps in the same lanes, so one vector serves the whole panel.
void load_lane_params(const WeightLayout& weight, const uint8_t* slab, int panel, int row, LaneParams& lanes) {
  const int span_shift = __builtin_ctz(weight.span);
  const Ints lane_steps = {0, 1, 0, 1, 2, 3, 2, 3};
  static_assert(column_of_byte(5) / kStepColumns == 3 && column_of_byte(58) / kStepColumns == 0);
  for (int column = 0; column < kPanelColumns; column += weight.span) {
    const SpanParams params = weight.params(slab, (panel * kPanelColumns + column) >> span_shift, row);
    const Ints from_here = lane_steps >= column / kStepColumns;
    lanes.scale = from_here ? Floats{} + params.scale : lanes.scale;
    lanes.zero = from_here ? Ints{} + params.zero : lanes.zero;
    lanes.addend = from_here ? Floats{} + weight.addend(params) : lanes.addend;
  }
}

void decode_slab(const WeightLayout& weight, const uint8_t* slab, int first_row, Floats (*out)[kStripRows]) {
  for (int row = 0; row < kStripRows; row += 2) {
    LaneParams even{};
    LaneParams odd{};
    for (int panel = 0; panel < 2; ++panel) {
      if (panel == 0 || weight.span < kSlabColumns) {
        load_lane_params(weight, slab, panel, first_row + row, even);
        load_lane_params(weight, slab, panel, first_row + row + 1, odd);
      }
      const uint8_t* bytes = slab + pair_offset((first_row + row) / 2, panel);
      Floats(*vectors)[kStripRows] = out + panel * kSlabVectors / 2;
#pragma GCC unroll 8
      for (int i = 0; i < kSlabVectors / 2; ++i, bytes += kLanes) {
        const Ints pairs = {bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], bytes[6], bytes[7]};
        vectors[i][row] = __builtin_convertvector((pairs & 15) - even.zero, Floats) * even.scale + even.addend;
        vectors[i][row + 1] = __builtin_convertvector((pairs >> 4) - odd.zero, Floats) * odd.scale + odd.addend;
      }
    }
  }
}

float lane_sum(const Floats& v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

template <int kTokens>
void multiply_strip(const Strip& strip, int vectors, const float* x, int64_t pitch, float* sums) {
  Floats partial[kTokens][kStripRows] = {};
  for (int i = 0; i < vectors; ++i, x += kLanes) {
    Floats values[kTokens];
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; ++token) values[token] = *reinterpret_cast<const Floats*>(x + token * pitch);
#pragma GCC unroll 4
    for (int row = 0; row < kStripRows; ++row) {
#pragma GCC unroll 4
      for (int token = 0; token < kTokens; ++token) partial[token][row] += strip[i][row] * values[token];
    }
  }
#pragma GCC unroll 4
  for (int token = 0; token < kTokens; ++token) {
#pragma GCC unroll 4
    for (int row = 0; row < kStripRows; ++row) sums[token * kSlabRows + row] += lane_sum(partial[token][row]);
  }
}

void accumulate(const LinearCall& call, const Tile& tile, Sums& sums) {
  const WeightLayout weight = call.weight;
  const int rows = std::min(kSlabRows, weight.n - tile.row_block * kSlabRows);
  const int64_t slab_bytes = weight.slab_bytes();
  const uint8_t* block = call.packed + tile.row_block * weight.block_bytes();
  Strip strip;
  for (int64_t first = 0; first < weight.slabs(); first += kStripSlabs) {
    const int64_t slabs = std::min<int64_t>(kStripSlabs, weight.slabs() - first);
    const auto vectors = static_cast<int>(slabs * kSlabVectors);
    const float* x = tile.x + first * kSlabColumns;
    for (int row = 0; row < rows; row += kStripRows) {
      for (int64_t i = 0; i < slabs; ++i) {
        decode_slab(weight, block + (first + i) * slab_bytes, row, strip + i * kSlabVectors);
      }
      int token = 0;
      for (; token + kStripTokens <= tile.tokens; token += kStripTokens) {
        multiply_strip<kStripTokens>(strip, vectors, x + token * tile.pitch, tile.pitch, &sums[token][row]);
      }
      for (; token < tile.tokens; ++token) {
        multiply_strip<1>(strip, vectors, x + token * tile.pitch, tile.pitch, &sums[token][row]);
      }
    }
  }
}

void run_tile(const LinearCall& call, const Tile& tile) {
  Sums sums;
  std::memset(sums, 0, tile.tokens * sizeof sums[0]);
  accumulate(call, tile, sums);
  const int rows_per_output = call.epilogue.gated ? 2 : 1;
  for (int row = 0; row < kSlabRows; row += kOctet * rows_per_output) {
    const int column = (tile.row_block * kSlabRows + row) / rows_per_output;
    finish_columns(call.epilogue, {tile.first_token, tile.first_token + tile.tokens}, column, [&](int token, int j) {
      Octet products;
      std::memcpy(&products, &sums[token - tile.first_token][row + j], sizeof products);
      return products;
    });
  }
}

[[gnu::flatten]] void run_portable(const LinearCall& call, const Tile& tile) { run_tile(call, tile); }

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const LinearCall& call, const Tile& tile) {
  run_tile(call, tile);
}
#endif

}  // namespace

std::vector<TileKernel> tile_kernels() {
  std::vector<TileKernel> kernels;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels.push_back({"avx2", run_avx2});
#endif
  kernels.push_back({"portable", run_portable});
  return kernels;
}

}  // namespace tw::cpu
