#include "cpu/tile.h"

#include <string_view>

#include "common/util/error.h"
#include "cpu/strip.h"

namespace tw::cpu {
namespace {

// 4 rows x 3 tokens of sums, 3 tokens' values and 1 of weights fill AVX2's 16 registers.
constexpr int kStripTokens = 3;

using Grids = Int8Grid[kSlabRows];

float lane_sum(const Floats& v) { return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7])); }

template <int kTokens>
void multiply_strip(const WeightStrip& strip, int vectors, const float* x, int64_t pitch, float* sums) {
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

void accumulate(const LinearCall& call, const Tile& tile, const Grids& grids, Sums& sums) {
  const WeightLayout weight = call.weight;
  const int first_row = tile.row_block * kSlabRows;
  WeightStrip strip;
  for_each_range(weight.packed_k, kStripColumns, [&](Range columns) {
    const int vectors = columns.count / kLanes;
    const float* x = tile.x + columns.first;
    for (int row = 0; row < std::min(kSlabRows, weight.n - first_row); row += kStripRows) {
      if (weight.dense()) load_strip(weight, call.dense.of_batch(tile.batch), first_row + row, columns, strip);
      visit_packed(weight.type, [&]<typename Type>(Type /*traits*/) {
        if (Type::kHasModeA8 && tile.int8 && !weight.scales.by_rows) {
          using Lanes = std::conditional_t<Type::kCodeBits == 8, ByteLanes, Int8Lanes>;
          decode_strip<Type, Lanes>(weight, call.packed, first_row + row, columns, grids, strip);
        } else {
          decode_strip<Type, ExactLanes>(weight, call.packed, first_row + row, columns, grids, strip);
        }
      });
      int token = 0;
      for (; token + kStripTokens <= tile.tokens; token += kStripTokens) {
        multiply_strip<kStripTokens>(strip, vectors, x + token * tile.pitch, tile.pitch, &sums[token][row]);
      }
      for (; token < tile.tokens; ++token) {
        multiply_strip<1>(strip, vectors, x + token * tile.pitch, tile.pitch, &sums[token][row]);
      }
    }
  });
}

template <typename Factor>
void scale(const Tile& tile, Sums& sums, const Factor& factor) {
  for (int token = 0; token < tile.tokens; ++token) {
    for (int row = 0; row < kSlabRows; ++row) sums[token][row] *= factor(token, row);
  }
}

void add_ortho(const OrthoStream& stream, const Tile& tile, const Grids& grids, Sums& sums) {
  stream.for_each_entry(tile.row_block, [&](int row, int column, float head, float value) {
    const float weight = tile.int8 ? stream.on_grid(grids[row], head, value) : stream.alpha.get() * value;
    const float* x = tile.x + column / kPanelColumns * kPanelColumns + byte_of_column(column % kPanelColumns);
    for (int token = 0; token < tile.tokens; ++token) sums[token][row] += weight * x[token * tile.pitch];
  });
}

void run_tile(const LinearCall& call, const Tile& tile, Sums& sums) {
  std::memset(sums, 0, tile.tokens * sizeof sums[0]);
  Grids grids;
  const float* bounds = call.weight.row_bounds(call.packed);
  const int first_row = tile.row_block * kSlabRows;
  const bool by_rows = call.weight.scales.by_rows;
  const bool on_grid = tile.int8 && !by_rows;
  for (int row = 0; on_grid && row < kSlabRows; ++row) grids[row] = call.ortho.grid(bounds, first_row + row);
  accumulate(call, tile, grids, sums);
  if (by_rows) scale(tile, sums, [&](int /*token*/, int row) { return bounds[first_row + row]; });
  if (on_grid) scale(tile, sums, [&](int /*token*/, int row) { return grids[row].step; });
  if (call.ortho.cells != nullptr) add_ortho(call.ortho, tile, grids, sums);
  if (tile.int8)
    scale(tile, sums, [&](int token, int /*row*/) { return tile.x[token * tile.pitch + call.weight.packed_k]; });
}

[[gnu::flatten]] void run_portable(const LinearCall& call, const Tile& tile, Sums& sums) { run_tile(call, tile, sums); }

#ifdef __x86_64__
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const LinearCall& call, const Tile& tile, Sums& sums) {
  run_tile(call, tile, sums);
}
#endif

}  // namespace

std::vector<TileKernel> tile_kernels(const char* name) {
  std::vector<TileKernel> kernels;
#ifdef __x86_64__
  if (has_avx2()) kernels.push_back({"avx2", run_avx2});
#endif
  kernels.push_back({"portable", run_portable});
  if (name == nullptr) return kernels;
  std::erase_if(kernels, [&](const TileKernel& kernel) { return std::string_view(kernel.name) != name; });
  if (kernels.empty())
    unsupported("attrs.kernel is \"", name, "\", which this CPU lacks; tw_plan_get_kernel lists the names");
  return kernels;
}

}  // namespace tw::cpu
