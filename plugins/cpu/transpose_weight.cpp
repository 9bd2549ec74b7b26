// Decodes a weight into its transpose. A task takes one slab.
#include "common/ops/transpose_weight.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_transpose(const TransposeWeightCall& call, ThreadPool& pool) {
  const int blocks = call.view.layout.row_blocks();
  pool.for_each_in_runs(int64_t{blocks} * call.slabs(), [&](int64_t index) {
    const SlabTransposer slab(call, static_cast<int>(index % blocks), static_cast<int>(index / blocks), 0, 1);
    SlabTransposer::Tile tile{};
    slab.decode(tile);
    slab.correct(tile);
    slab.store(tile);
  });
}

}  // namespace

std::unique_ptr<PlanOf<TransposeWeightCall>> make_plan(const TransposeWeightSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("transpose_weight", run_transpose, pool);
}

}  // namespace tw::cpu
