// The heads' norms, the rotary embedding and the cache write. A task takes one head of every token, so that a slot that
// is given twice is no race.
#include "common/ops/rotary_write.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void write_head(WrittenHead head) {
  head.read_indices();
  if (!head.admits(true)) return;
  float squares = 0;
  for (int pair = 0; head.norm().exists() && pair < head.pairs(); ++pair) squares += head.fetch(pair).squares();
  for (int pair = 0; pair < head.pairs(); ++pair) {
    PairOperands operands = head.fetch(pair);
    head.fetch_angle(pair, operands);
    head.finish(pair, operands, squares);
  }
}

void run_rotary_write(const RotaryWriteCall& call, ThreadPool& pool) {
  pool.for_each_in_runs(call.heads(), [&](int64_t index) {
    for (int token = 0; token < call.write.tokens; ++token) write_head({call, token, static_cast<int>(index)});
  });
}

}  // namespace

std::unique_ptr<PlanOf<RotaryWriteCall>> make_plan(const RotaryWriteSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("rotary_write", run_rotary_write, pool);
}

}  // namespace tw::cpu
