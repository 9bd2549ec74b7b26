// Argmax. A task takes one row.
#include "common/ops/argmax.h"

#include <cmath>

#include "common/util/range.h"
#include "cpu/instruction_sets.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kPieceColumns = 64;

void run_argmax(const ArgmaxCall& call, ThreadPool& pool) {
  pool.for_each(call.rows, [&](int64_t row) {
    uint64_t best = ranked_column(-INFINITY, 0);
    for_each_range(call.columns, kPieceColumns, [&](Range piece) {
      float values[kPieceColumns];
      load_floats<Baseline>(call.x.data, row * call.x.row_stride + piece.first * call.x.column_stride,
                            call.x.column_stride, call.x.type, piece.count, values);
      // Few pieces have a new best, and this loop becomes vectors.
      int rivals = 0;
      for (int i = 0; i < piece.count; ++i) rivals += values[i] <= value_of(best) ? 0 : 1;
      for (int i = 0; rivals > 0 && i < piece.count; ++i)
        best = std::max(best, ranked_column(values[i], piece.first + i));
    });
    call.store(static_cast<int>(row), best);
  });
}

}  // namespace

std::unique_ptr<PlanOf<ArgmaxCall>> make_plan(const ArgmaxSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("argmax", run_argmax, pool);
}

}  // namespace tw::cpu
