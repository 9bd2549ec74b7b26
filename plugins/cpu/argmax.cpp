// Argmax. A task takes one row.
#include "common/ops/argmax.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_argmax(const ArgmaxCall& call, ThreadPool& pool) {
  pool.for_each(call.rows, [&](int64_t row) {
    uint64_t best = 0;
    for (int column = 0; column < call.columns; column += kOctet)
      best = call.best_of(best, load_octet(call.x, row, column, min_of(kOctet, call.columns - column)), column);
    call.store(static_cast<int>(row), best);
  });
}

}  // namespace

std::unique_ptr<PlanOf<ArgmaxCall>> make_plan(const ArgmaxSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("argmax", run_argmax, pool);
}

}  // namespace tw::cpu
