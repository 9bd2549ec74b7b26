// The epilogue alone, and its backward pass.
#include <numeric>

#include "common/ops/epilogue_alone.h"
#include "common/ops/epilogue_backward.h"
#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kTaskColumns = 4096;
constexpr int kSummedColumns = 64;  // By one task, down all rows: whole cache lines.

// Each task takes a row of every batch in a group.
void differentiate_by_rows(const EpilogueBackwardCall& call, ThreadPool& pool) {
  const bool sums = call.bias_gradient.data != nullptr;
  const int rows = call.epilogue.rows;
  const int each = sums ? call.group_batches() : 1;
  pool.for_each(int64_t{rows} * (sums ? call.groups() : call.batches), [&](int64_t index) {
    const auto group = static_cast<int>(index / rows);
    const auto row = static_cast<int>(index % rows);
    double sum = 0;
    for (int batch = group; batch < group + each; ++batch) sum += differentiate_row<double>(call, batch, row, 0, 1);
    if (sums) call.store_bias_gradient(group, row, static_cast<float>(sum));
  });
}

void sum_columns(const EpilogueBackwardCall& call, int group, Columns strip, float* totals) {
  double gates[kSummedColumns] = {};
  double ups[kSummedColumns] = {};
  const int batches = call.epilogue.rows > 0 ? call.group_batches() : 0;
  for (int batch = group; batch < group + batches; ++batch) {
    const Epilogue e = call.epilogue.of_batch(batch);
    for (int row = 0; row < e.rows; ++row) {
      for (int done = 0; done < strip.count; done += kOctet) {
        const Columns at{strip.first + done, min_of(kOctet, strip.count - done)};
        const Gradients gradients = differentiate(call, e, Biases(e, at), batch, row, at);
        for (int i = 0; i < kOctet; ++i) {
          gates[done + i] += gradients.gate.at[i];
          ups[done + i] += gradients.up.at[i];
        }
      }
    }
  }
  for (int i = 0; i < strip.count; ++i) {
    totals[strip.first + i] = static_cast<float>(gates[i]);
    if (call.epilogue.gated) totals[call.epilogue.columns + strip.first + i] = static_cast<float>(ups[i]);
  }
}

void differentiate_by_columns(const EpilogueBackwardCall& call, ThreadPool& pool) {
  const Epilogue& e = call.epilogue;
  auto* totals = static_cast<float*>(call.workspace);
  for (int group = 0; group < call.groups(); ++group) {
    pool.for_each(ceil_div(e.columns, kSummedColumns), [&](int64_t strip) {
      const auto first = static_cast<int>(strip * kSummedColumns);
      sum_columns(call, group, {first, min_of(kSummedColumns, e.columns - first)}, totals);
    });
    for (int first = 0; first < call.n(); first += e.head_size) {
      const double sum = std::accumulate(totals + first, totals + first + e.head_size, 0.0);
      call.store_bias_gradient(group, first / e.head_size, static_cast<float>(sum));
    }
  }
}

void run_epilogue(const EpilogueCall& call, ThreadPool& pool) {
  const int rows = call.epilogue.rows;
  const int pieces = ceil_div(call.epilogue.columns, kTaskColumns);
  pool.for_each(int64_t{call.batches} * rows * pieces, [&](int64_t index) {
    const auto batch = static_cast<int>(index / pieces / rows);
    const auto row = static_cast<int>(index / pieces % rows);
    const auto first = static_cast<int>(index % pieces * kTaskColumns);
    const auto view = OctetView::at(call.epilogue.of_batch(batch), call.x.of_batch(batch), row, first);
    const int end = min_of(first + kTaskColumns, view.e.columns);
    for (int column = first; column < end; column += kOctet) {
      const Columns at{column, min_of(kOctet, end - column)};
      finish_alone(view, Biases(view.e, at), Dice<false>(view.e), {row}, at);
    }
  });
}

void run_epilogue_backward(const EpilogueBackwardCall& call, ThreadPool& pool) {
  if (call.bias_gradient.data == nullptr || call.bias_by_row) {
    differentiate_by_rows(call, pool);
  } else {
    differentiate_by_columns(call, pool);
  }
}

}  // namespace

std::unique_ptr<PlanOf<EpilogueCall>> make_plan(const EpilogueSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("epilogue", run_epilogue, pool);
}

std::unique_ptr<PlanOf<EpilogueBackwardCall>> make_plan(const EpilogueBackwardSpec& spec, ThreadPool& pool) {
  return plan_function("epilogue_backward", run_epilogue_backward, pool, spec.summed_columns * sizeof(float));
}

}  // namespace tw::cpu
