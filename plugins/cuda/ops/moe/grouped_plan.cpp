// The grouped product alone on a GPU. A pass lists the tiles of some rows, stages those if it must, and multiplies.
#include <algorithm>

#include "cuda/ops/moe/kernels.h"
#include "cuda/ops/moe/product.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

Matrix from_row(Matrix matrix, int row) {
  matrix.data = static_cast<uint8_t*>(matrix.data) + row * matrix.row_stride * size_of(matrix.type);
  return matrix;
}

class GroupedPlan final : public PlanOf<GroupedLinearCall> {
 public:
  GroupedPlan(const GpuDevice& device, const GroupedLinearSpec& spec)
      : device_(device),
        experts_(spec.options.experts),
        offsets_(device, offsets_kernel(), 0),
        product_(device, spec.options, spec.weight),
        rows_at_once_(std::min(spec.options.max_m, rows_at_once(experts_, product_.staged_row_bytes()))) {
    product_.reserve(workspace_, rows_at_once_);
    sorted_offset_ = workspace_.take(rows_at_once_ * int64_t{sizeof(SortedRow)});
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_.size(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      describe_kernels(product_.family(), product_.kernel_names(load_of(m, std::min(m, rows_at_once_))), rank, info);
    });
  }

  tw_status run(const GroupedLinearCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const int passes = ceil_div(call.rows, rows_at_once_);
      for_each_range(call.rows, ceil_div(call.rows, passes), [&](Range rows) { run_pass(call, rows); });
    });
  }

 private:
  // The rows are sorted, so a pass has fewer experts, and not fewer rows of each.
  [[nodiscard]] ExpertLoad load_of(int all_rows, int own_rows) const {
    const double tokens = std::clamp(1.0 * own_rows, 1.0, expected_load(all_rows, 1, experts_).tokens);
    return {std::max(own_rows / tokens, 1.0), tokens};
  }

  void run_pass(const GroupedLinearCall& call, Range rows) const {
    const Stack& stack = call.product.stack;
    auto* sorted = part_of<SortedRow>(call.workspace, sorted_offset_);
    const Pass pass{rows.count, load_of(call.rows, rows.count), call.workspace, call.stream, sorted};
    Operand x{.matrix = from_row(call.x, rows.first),
              .rows = call.rows - rows.first,
              .columns = stack.layout.k,
              .lead = stack.layout.lead};
    const bool stages = !product_.reads_in_place(stack, x);
    const OffsetsParams params{call, rows, sorted, product_.list(stack, pass)};
    const int threads = threads_for(experts_);
    offsets_.launch(
        {.grid_x = 1 + (stages ? ceil_div(rows.count, threads) : 0),
         .threads = threads,
         .overlap = device_.architecture().has(Feature::kDependentLaunch) && (call.overlap || rows.first != 0),
         .stream = call.stream},
        &params);
    if (stages) {
      product_.stage(stack, call.x, false, pass);
      x = product_.staged(stack, pass);
    }
    product_.multiply(call.product, x, from_row(call.y, rows.first), params.list, stages, pass);
  }

  const GpuDevice& device_;
  int experts_;
  Kernel offsets_;
  GroupedProduct product_;
  int rows_at_once_;
  WorkspaceLayout workspace_;
  int64_t sorted_offset_ = 0;
};

}  // namespace

std::unique_ptr<PlanOf<GroupedLinearCall>> make_plan(const GroupedLinearSpec& spec, const GpuDevice& device) {
  return std::make_unique<GroupedPlan>(device, spec);
}

}  // namespace tw::gpu
