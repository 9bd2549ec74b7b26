#include "cpu/grouped.h"

#include <algorithm>
#include <span>

#include "cpu/planners.h"
#include "cpu/staging.h"

namespace tw::cpu {
namespace {

// The experts' runs of rows, or of tasks, lie one after another. Empty ones hold no index.
int owner_of(int64_t index, std::span<const int32_t> starts) {
  return static_cast<int>(std::ranges::upper_bound(starts, index) - starts.begin() - 1);
}

LinearCall product_with(const Stack& stack, int expert, const Matrix& x) {
  if (stack.layout.dense()) return {.x = x, .weight = stack.layout, .dense = stack.dense().of_batch(expert)};
  return {.x = x, .weight = stack.layout, .packed = stack.packed(expert)};
}

[[gnu::flatten]] void finish(const ExpertProduct product, int expert, const Tile& tile, const Sums& sums,
                             const Matrix y) {
  const int rows_per_output = product.stack.layout.gated ? 2 : 1;
  const int first = tile.row_block * kSlabRows / rows_per_output;
  const int columns = std::min(kSlabRows / rows_per_output, product.stack.outputs() - first);
  product.activation.with_functor([&](const auto& functor) {
    for (int token = 0; token < tile.tokens; ++token) {
      const int64_t row = (tile.first_token + token) * y.row_stride;
      for (int i = 0; i < columns; ++i) {
        store_float(y.data, row + (first + i) * y.column_stride, y.type,
                    product.finish(functor, expert, first + i, &sums[token][i * rows_per_output]));
      }
    }
  });
}

}  // namespace

GroupedProduct::GroupedProduct(const ExpertOptions& options, int64_t most_rows, ThreadPool& pool)
    : mode_{.compute = options.compute},
      staged_rows_(static_cast<int>(std::min<int64_t>(most_rows, kStagedRows))),
      kernel_(tile_kernels(options.kernel).front()),
      pool_(pool) {
  expect_standard_family(options.family);
}

int64_t GroupedProduct::staging_size(const WeightLayout& planned) const {
  return staged_rows_ * staged_pitch(planned.planned_k()) * int64_t{sizeof(float)};
}

void GroupedProduct::run(const ExpertProduct& product, const SortedRows& rows, const Matrix& y, float* staged) const {
  const std::span starts(rows.starts.data(), product.stack.experts + 1);
  for (int first = starts.front(); first < starts.back();) {
    // A window ends with an expert where it can, so that the expert's weights are decoded once.
    int end = first + staged_rows_;
    const int boundary = starts[owner_of(end, starts)];
    if (boundary > first) end = boundary;
    run_rows(product, rows, {first, end - first}, y, staged);
    first = end;
  }
}

// The tiles of all experts are one list of tasks, so that one token's few experts keep every thread busy.
void GroupedProduct::run_rows(const ExpertProduct& product, const SortedRows& rows, Range window, const Matrix& y,
                              float* staged) const {
  const Stack& stack = product.stack;
  const std::span starts(rows.starts.data(), stack.experts + 1);
  const int64_t pitch = staged_pitch(stack.layout.packed_k);
  pool_.for_each(window.count, [&](int64_t i) {
    const int64_t row = window.first + i;
    kernel_.stage(product_with(stack, owner_of(row, starts), rows.x), mode_, 0,
                  rows.sources != nullptr ? rows.sources[row] : row, staged + i * pitch);
  });

  const auto rows_of = [&](int expert) {
    const auto inside = [&](int row) { return std::clamp(row, window.first, window.first + window.count); };
    return Range{inside(starts[expert]), inside(starts[expert + 1]) - inside(starts[expert])};
  };
  ExpertStarts tile_starts{};
  for (int expert = 0; expert < stack.experts; ++expert)
    tile_starts[expert + 1] = tile_starts[expert] + ceil_div(rows_of(expert).count, kTileTokens);

  const int blocks = stack.layout.row_blocks();
  pool_.for_each_in_runs(int64_t{tile_starts[stack.experts]} * blocks, [&](int64_t index) {
    const auto token_tile = static_cast<int>(index / blocks);
    const int expert = owner_of(token_tile, std::span(tile_starts).first(starts.size()));
    const Range own = rows_of(expert);
    const int tokens = ceil_div(own.count, tile_starts[expert + 1] - tile_starts[expert]);
    const int done = (token_tile - tile_starts[expert]) * tokens;
    const Tile tile{.x = staged + (own.first + done - window.first) * pitch,
                    .columns = stack.layout.packed_k,
                    .batch = 0,
                    .first_token = own.first + done,
                    .tokens = std::min(tokens, own.count - done),
                    .row_block = static_cast<int>(index % blocks),
                    .int8 = mode_.compute == ComputeType::kInt8};
    Sums sums;
    kernel_.run(product_with(stack, expert, rows.x), tile, sums);
    finish(product, expert, tile, sums, y);
  });
}

std::unique_ptr<PlanOf<GroupedLinearCall>> make_plan(const GroupedLinearSpec& spec, ThreadPool& pool) {
  const GroupedProduct grouped(spec.options, spec.options.max_m, pool);
  const auto run = [grouped](const GroupedLinearCall& call, tw_error* error) {
    return guarded(error, [&] {
      ExpertStarts starts{call.offset(0)};
      for (int i = 1; i <= call.product.stack.experts; ++i) starts[i] = std::max(starts[i - 1], call.offset(i));
      grouped.run(call.product, {starts, call.x}, call.y, static_cast<float*>(call.workspace));
    });
  };
  return make_simple_plan<GroupedLinearCall>(grouped.name(), run, grouped.staging_size(spec.weight));
}

}  // namespace tw::cpu
