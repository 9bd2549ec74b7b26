// RMSNorm. A task takes one row.
#include "common/ops/rms_norm.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

void run_rms_norm(const RmsNormCall& whole, ThreadPool& pool) {
  pool.for_each(int64_t{whole.batches} * whole.rows, [&](int64_t index) {
    const RmsNormCall call = whole.of_batch(static_cast<int>(index / whole.rows));
    const auto row = static_cast<int>(index % call.rows);
    double total = 0;
    for (int column = 0; call.extras.subtracts_mean && column < call.columns; column += kOctet)
      total += sum_of(call.values(row, column));
    const auto mean = static_cast<float>(total / call.columns);
    double squares = 0;
    for (int column = 0; column < call.columns; column += kOctet)
      squares += call.squares(call.values(row, column), column, mean);
    const RowMoments moments{mean, call.factor(static_cast<float>(squares))};
    for (int column = 0; column < call.columns; column += kOctet)
      call.finish(row, column, call.values(row, column), moments);
  });
}

}  // namespace

std::unique_ptr<PlanOf<RmsNormCall>> make_plan(const RmsNormSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("rms_norm", run_rms_norm, pool);
}

}  // namespace tw::cpu
