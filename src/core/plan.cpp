#include "core/plan.h"

namespace {

void expect_rows(const char* name, int64_t rows, int32_t max_m) {
  if (rows > max_m)
    tw::invalid(name, " has ", rows, " rows, but the plan's max_m is ", max_m, "; plan with a larger attrs.max_m");
}

}  // namespace

const tw_plan& tw::read_plan(const tw_plan* given, std::string_view operation) {
  const tw_plan& plan = read_handle(given, "plan");
  if (plan.operation != operation)
    invalid("plan comes from ", plan.operation, "_plan; expected one from ", operation, "_plan");
  return plan;
}

void tw_plan::set_bounds(int64_t given_m, int64_t given_batches, const tw::RowCount& sample, int64_t most_rows) {
  const int64_t m = given_m != 0 ? given_m : sample.m;
  tw::expect_size(m, 0, most_rows, given_m != 0 ? "attrs.max_m" : "M of x");
  const int64_t batches = given_batches != 0 ? given_batches : sample.batches.value_or(1);
  const char* name = given_batches != 0 ? "attrs.max_batches" : "B of x";
  tw::expect_size(batches, 0, most_rows, name);
  if (batches * m > most_rows) {
    tw::unsupported(name, " is ", batches, " and max_m is ", m, "; the limit of their product is ", most_rows);
  }
  max_m = static_cast<int32_t>(m);
  max_batches = static_cast<int32_t>(batches);
  expect_bounds(sample);
}

void tw_plan::expect_bounds(const tw::RowCount& rows) const {
  expect_rows("x", rows.m, max_m);
  if (rows.batches.value_or(1) > max_batches) {
    tw::invalid("x has ", rows.batches.value_or(1), " batches, but the plan's max_batches is ", max_batches,
                "; plan with a larger attrs.max_batches");
  }
}

void tw_plan::set_row_bound(int64_t given_m, const tw::Tensor& sample) {
  tw::expect_size(given_m, 0, tw::kMaxM, "attrs.max_m");
  max_m = static_cast<int32_t>(given_m != 0 ? given_m : sample.shape[0]);
  max_batches = 1;
  expect_row_bound(sample);
}

void tw_plan::expect_row_bound(const tw::Tensor& rows) const { expect_rows(rows.name, rows.shape[0], max_m); }

uint64_t tw_plan::workspace_size() const {
  const uint64_t size = backend->workspace_size();
  return size == 0 ? 0 : size + tw::kWorkspaceAlignment - 1;
}

tw_kernel_info tw_plan::kernel(int32_t m, int64_t rank) const {
  tw_kernel_info info{};
  tw::checked([&](tw_error* error) { return backend->describe(std::max(m, 1) * merged_batches, rank, &info, error); });
  return info;
}

tw_launch tw_plan::read_launch(const tw_launch* given) const {
  const tw_launch launch = tw::read_struct(given, "launch");
  tw::expect_flags(launch.flags, TW_LAUNCH_OVERLAP, "launch.flags");
  context->expect_stream(launch.stream, "launch.stream");
  const uint64_t needed = workspace_size();
  if (launch.workspace_size < needed) {
    tw::invalid("launch.workspace_size is ", launch.workspace_size, ", but the plan needs ", needed, " bytes");
  }
  if (needed > 0 && launch.workspace == nullptr) {
    tw::invalid("launch.workspace is NULL, but the plan needs ", needed, " bytes");
  }
  return launch;
}

tw_status tw_plan_get_info(const tw_plan* plan, tw_plan_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_plan& self = tw::read_handle(plan, "plan");
    tw::write_info(
        info,
        tw_plan_info{.max_m = self.max_m, .max_batches = self.max_batches, .workspace_size = self.workspace_size()});
  });
}

tw_status tw_plan_get_kernel(const tw_plan* plan, int64_t m, int64_t rank, tw_kernel_info* info, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_plan& self = tw::read_handle(plan, "plan");
    tw::expect_range(m, 0, self.max_m, "m");
    const tw_kernel_info value = self.kernel(static_cast<int32_t>(m), std::max<int64_t>(rank, 0));
    tw::expect_range(rank, 0, value.candidates - 1, "rank");
    tw::write_info(info, value);
  });
}

void tw_plan_destroy(tw_plan* plan) { delete plan; }
