// The elementwise gate. A task takes one row.
#include "common/ops/gate.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_gate(const GateCall& call, ThreadPool& pool) {
  pool.for_each(int64_t{call.batches} * call.rows, [&](int64_t line) {
    for (int column = 0; column < call.columns; column += kOctet) call.finish(static_cast<int>(line), column);
  });
}

}  // namespace

std::unique_ptr<PlanOf<GateCall>> make_plan(const GateSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("gate", run_gate, pool);
}

}  // namespace tw::cpu
