#include "cpu/tile.h"

#include <string_view>

#include "common/util/error.h"
#include "cpu/accumulate.h"
#include "cpu/finish_tile.h"
#include "cpu/staging.h"

namespace tw::cpu {
namespace {

template <typename Isa>
void make_grids(const OrthoStream& stream, const float* bounds, int first_row, Grids& grids) {
  if (stream.cells != nullptr) {
    for (int row = 0; row < kSlabRows; ++row) {
      const Int8Grid grid = stream.grid(bounds, first_row + row);
      grids.steps[row] = grid.step;
      grids.sixteenths[row] = grid.sixteenths;
    }
    return;
  }
  // The same in vectors, since with one token and short rows it is much of the work. Bounds compare as their bits do.
  Isa::run([&] {
    const auto least = repeated<Isa, Floats<Isa>>(0x1p-100F);
    for (int row = 0; row < kSlabRows; row += Isa::kLanes) {
      prefetch(bounds + first_row + row + kSlabRows);
      const auto bound = load_vector<Ints<Isa>>(bounds + first_row + row) & INT32_MAX;
      const Floats<Isa> range = where_negative(bound - bits_as<Ints<Isa>>(least), least, bits_as<Floats<Isa>>(bound));
      store_vector(grids.steps + row, where_negative(bound - 1, Floats<Isa>{}, range * (1 / Int8Grid::kSteps)));
      store_vector(grids.sixteenths + row, repeated<Isa, Floats<Isa>>(16 * Int8Grid::kSteps) / range);
    }
  });
}

// It is compiled once, so that every kernel rounds alike.
[[gnu::noinline]] void add_ortho(const OrthoStream& stream, const Tile& tile, const Grids& grids, Sums& sums) {
  stream.for_each_entry(tile.row_block, [&](int row, int column, float head, float value) {
    const int panel = column / kPanelColumns * kPanelColumns;
    if (!tile.int8) {
      const float weight = stream.alpha.get() * value;
      const int place = panel + float_place(column - panel);
      for (int token = 0; token < tile.tokens; ++token) sums[token][row] += weight * tile.floats(token)[place];
      return;
    }
    Int8Grid grid;
    grid.step = grids.steps[row];
    grid.sixteenths = grids.sixteenths[row];
    const float weight = stream.on_grid(grid, head, value);
    const int place = panel + byte_place(column - panel);
    for (int token = 0; token < tile.tokens; ++token)
      sums[token][row] += weight * static_cast<float>(tile.whole(token).bytes()[place]);
  });
}

// `factors(token, row)` gives those of a vector of rows.
template <typename Isa, typename Factors>
void scale(int tokens, Sums& sums, const Factors& factors) {
  Isa::run([&] {
    for (int token = 0; token < tokens; ++token) {
      for (int row = 0; row < kSlabRows; row += Isa::kLanes)
        store_vector(&sums[token][row], load_vector<Floats<Isa>>(&sums[token][row]) * factors(token, row));
    }
  });
}

template <typename Isa>
void run_tile(const LinearCall& call, const Tile& tile, Sums& sums) {
  std::memset(sums, 0, tile.tokens * sizeof sums[0]);
  Grids grids{};
  const float* bounds = call.weight.row_bounds(call.packed);
  const int first_row = tile.row_block * kSlabRows;
  const bool by_rows = call.weight.scales.by_rows;
  if (tile.int8 && !by_rows) make_grids<Isa>(call.ortho, bounds, first_row, grids);
  accumulate<Isa>(call, tile, grids, sums);
  if (tile.int8 || by_rows) {
    const float* steps = by_rows ? bounds + first_row : grids.steps;
    scale<Isa>(tile.tokens, sums, [&](int /*token*/, int row) { return load_vector<Floats<Isa>>(steps + row); });
  }
  if (call.ortho.cells != nullptr) add_ortho(call.ortho, tile, grids, sums);
  if (tile.int8) {
    scale<Isa>(tile.tokens, sums,
               [&](int token, int /*row*/) { return repeated<Isa, Floats<Isa>>(tile.whole(token).scale()); });
  }
}

template <typename Isa>
TileKernel kernel_of(const char* name) {
  return {name, stage_row<Isa>, run_tile<Isa>, finish_tile<Isa>};
}

}  // namespace

std::vector<TileKernel> tile_kernels(const char* name) {
  std::vector<TileKernel> kernels;
#ifdef __x86_64__
  if (Avx512::is_present()) kernels.push_back(kernel_of<Avx512>("avx512_vnni"));
  if (Avx2::is_present()) kernels.push_back(kernel_of<Avx2>("avx2"));
#endif
  kernels.push_back(kernel_of<Baseline>("portable"));
  if (name == nullptr) return kernels;
  std::erase_if(kernels, [&](const TileKernel& kernel) { return std::string_view(kernel.name) != name; });
  if (kernels.empty())
    unsupported("attrs.kernel is \"", name, "\", which this CPU lacks; tw_plan_get_kernel lists the names");
  return kernels;
}

}  // namespace tw::cpu
