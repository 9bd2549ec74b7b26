// The rotary embedding. A task takes one token.
#include "common/ops/rotary.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_rotary(const RotaryCall& call, ThreadPool& pool) {
  pool.for_each(call.tokens, [&](int64_t token) {
    for (int index = 0; index < call.token_pairs(); ++index) call.turn(static_cast<int>(token), index);
  });
}

}  // namespace

std::unique_ptr<PlanOf<RotaryCall>> make_plan(const RotarySpec& /*spec*/, ThreadPool& pool) {
  return plan_function("rotary", run_rotary, pool);
}

}  // namespace tw::cpu
