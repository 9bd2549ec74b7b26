#include "cpu/tile.h"

#include <string_view>

#include "common/util/error.h"
#include "cpu/float_decoder.h"
#include "cpu/grid_decoder.h"
#include "cpu/staging.h"
#include "cpu/strip.h"

namespace tw::cpu {
namespace {

using Grids = Int8Grid[kSlabRows];

template <typename Isa>
void accumulate(const LinearCall& call, const Tile& tile, const Grids* grids, Sums& sums) {
  if (call.weight.dense()) Isa::run([&] { multiply_dense<Isa>(call, tile, sums); });
  float sixteenths[kSlabRows];
  for (int row = 0; grids != nullptr && row < kSlabRows; ++row) sixteenths[row] = (*grids)[row].sixteenths;
  visit_packed(call.weight.type, [&]<typename Type>(Type /*traits*/) {
    if constexpr (Type::kHasModeA8) {
      using OnGrid = std::conditional_t<std::is_same_v<Type, Int4>, GridDecoder<Isa>, FloatDecoder<Type, Isa, true>>;
      if (grids != nullptr) {
        multiply_packed<Isa>(OnGrid(call.weight.scales, sixteenths), call, tile, sums);
        return;
      }
    }
    multiply_packed<Isa>(FloatDecoder<Type, Isa>(call.weight.scales, nullptr), call, tile, sums);
  });
}

void make_grids(const OrthoStream& stream, const float* bounds, int first_row, Grids& grids) {
  if (stream.cells != nullptr) {
    for (int row = 0; row < kSlabRows; ++row) grids[row] = stream.grid(bounds, first_row + row);
    return;
  }
  // The same in vectors, since with one token and short rows this is a twentieth of the work.
  for (int row = 0; row < kSlabRows; row += kLanes) {
    __builtin_prefetch(bounds + first_row + row + kSlabRows);
    const auto bound = load_vector<Floats>(bounds + first_row + row);
    const Floats range = bound > 0x1p-100F ? bound : Floats{} + 0x1p-100F;
    const Floats steps = bound == 0 ? Floats{} : range * (1 / Int8Grid::kSteps);
    const Floats sixteenths = 16 * Int8Grid::kSteps / range;
    for (int lane = 0; lane < kLanes; ++lane) {
      grids[row + lane].step = steps[lane];
      grids[row + lane].sixteenths = sixteenths[lane];
    }
  }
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
    const int place = column / kPanelColumns * kPanelColumns + byte_of_column(column % kPanelColumns);
    for (int token = 0; token < tile.tokens; ++token) {
      const float* x = tile.x + token * tile.pitch;
      const auto* whole = reinterpret_cast<const int16_t*>(x) + short_of_byte(place);
      sums[token][row] += weight * (tile.int8 ? static_cast<float>(load_vector<int16_t>(whole)) : x[place]);
    }
  });
}

template <typename Isa>
void run_tile(const LinearCall& call, const Tile& tile, Sums& sums) {
  std::memset(sums, 0, tile.tokens * sizeof sums[0]);
  Grids grids;
  const float* bounds = call.weight.row_bounds(call.packed);
  const int first_row = tile.row_block * kSlabRows;
  const bool by_rows = call.weight.scales.by_rows;
  const bool on_grid = tile.int8 && !by_rows;
  if (on_grid) Isa::run([&] { make_grids(call.ortho, bounds, first_row, grids); });
  accumulate<Isa>(call, tile, on_grid ? &grids : nullptr, sums);
  if (by_rows) scale(tile, sums, [&](int /*token*/, int row) { return bounds[first_row + row]; });
  if (on_grid) scale(tile, sums, [&](int /*token*/, int row) { return grids[row].step; });
  if (call.ortho.cells != nullptr) add_ortho(call.ortho, tile, grids, sums);
  if (tile.int8)
    scale(tile, sums, [&](int token, int /*row*/) { return tile.x[token * tile.pitch + call.weight.packed_k]; });
}

}  // namespace

std::vector<TileKernel> tile_kernels(const char* name) {
  std::vector<TileKernel> kernels;
#ifdef __x86_64__
  if (has_avx2()) kernels.push_back({"avx2", stage_row<Avx2>, run_tile<Avx2>});
#endif
  kernels.push_back({"portable", stage_row<Baseline>, run_tile<Baseline>});
  if (name == nullptr) return kernels;
  std::erase_if(kernels, [&](const TileKernel& kernel) { return std::string_view(kernel.name) != name; });
  if (kernels.empty())
    unsupported("attrs.kernel is \"", name, "\", which this CPU lacks; tw_plan_get_kernel lists the names");
  return kernels;
}

}  // namespace tw::cpu
