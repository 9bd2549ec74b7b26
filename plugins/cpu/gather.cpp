// Gathers rows of a weight. A task takes one row.
#include "common/ops/gather.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_gather(const GatherCall& call, ThreadPool& pool) {
  pool.for_each(call.count, [&](int64_t token) {
    for (int column = 0; column < call.view.layout.packed_k; column += kOctet) call.write_octet(token, column);
  });
}

}  // namespace

std::unique_ptr<PlanOf<GatherCall>> make_plan(const GatherSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("gather", run_gather, pool);
}

}  // namespace tw::cpu
