#include "plan.h"

uint64_t tw_plan::workspace_size() const {
  const uint64_t size = linear->workspace_size();
  return size == 0 ? 0 : size + tw::kWorkspaceAlignment - 1;
}

tw_kernel_info tw_plan::kernel(int32_t m, int64_t rank) const {
  tw_kernel_info info{};
  tw::checked([&](tw_error* error) { return linear->describe(std::max(m, 1) * merged_batches, rank, &info, error); });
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
