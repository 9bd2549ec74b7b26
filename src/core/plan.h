// A plan's handle, and the launch that each of its runs brings.
#pragma once

#include <memory>
#include <optional>

#include "core/context.h"
#include "core/size_limits.h"
#include "core/tensor.h"
#include "core/trace.h"

namespace tw {

inline void expect_planned_type(const Tensor& tensor, tw_dtype planned) {
  tensor.expect_type(planned, "the plan is for");
}

// The call belongs to the plan's spec.
template <typename Call>
void run_plan(const Plan& plan, const Call& call) {
  checked([&](tw_error* error) { return static_cast<const PlanOf<Call>&>(plan).run(call, error); });
}

// A run's rows.
struct RowCount {
  std::optional<int64_t> batches;
  int64_t m;
};

}  // namespace tw

struct tw_plan {
  static constexpr tw::Kind kKind = tw::Kind::kPlan;
  static constexpr const char* kName = "tw_plan";
  tw::Kind kind = kKind;
  std::string_view operation;  // A literal: what its functions' names start with.
  std::shared_ptr<const tw::Context> context;
  int32_t max_m = tw::kMaxM;
  int32_t max_batches = tw::kMaxM;
  int32_t merged_batches = 1;         // Of the planned tensors, which the plugin takes as one tall matrix.
  std::shared_ptr<const void> state;  // The operation's own, of the type that `operation` names.
  std::unique_ptr<tw::Plan> backend;

  tw_plan(const tw_context& owner, std::string_view name) : operation(name), context(owner.shared) {}

  // From the attrs' two fields, where 0 stands for the planned rows.
  void set_bounds(int64_t given_m, int64_t given_batches, const tw::RowCount& sample, int64_t most_rows);
  void expect_bounds(const tw::RowCount& rows) const;
  // The same for an operation without batches, whose rows are a tensor's first dimension.
  void set_row_bound(int64_t given_m, const tw::Tensor& sample);
  void expect_row_bound(const tw::Tensor& rows) const;

  template <typename Spec>
  [[nodiscard]] std::unique_ptr<tw::Plan> ask_plugin(const Spec& spec) const {
    tw::Plan* made = nullptr;
    tw::checked(
        [&](tw_error* error) { return context->backend->plan(tw::OperationOf<Spec>::kId, &spec, &made, error); });
    return std::unique_ptr<tw::Plan>(made);
  }
  // Has the plugin plan its part.
  template <typename Spec>
  void attach(const Spec& spec) {
    backend = ask_plugin(spec);
  }
  // The call belongs to the spec that was attached, or to that of `other`.
  template <typename Call>
  void run(Call& call, const tw_launch& launch, const tw::Plan* other = nullptr) const {
    const tw::TraceRange range(operation.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
    if constexpr (requires { call.workspace; }) {
      call.workspace = static_cast<uint8_t*>(launch.workspace) +
                       (-reinterpret_cast<uintptr_t>(launch.workspace) & (tw::kWorkspaceAlignment - 1));
    }
    call.stream = launch.stream;
    call.overlap = (launch.flags & TW_LAUNCH_OVERLAP) != 0;
    tw::run_plan(other != nullptr ? *other : *backend, call);
  }

  // What the plugin needs, and room to align it.
  [[nodiscard]] uint64_t workspace_size() const;
  [[nodiscard]] tw_kernel_info kernel(int32_t m, int64_t rank) const;
  // The caller's launch, checked against this plan.
  [[nodiscard]] tw_launch read_launch(const tw_launch* given) const;
  // The part of its workspace that a run may write.
  [[nodiscard]] tw::Tensor workspace(const tw_launch& launch) const {
    return tw::byte_range(launch.workspace, workspace_size(), "launch.workspace");
  }
};

namespace tw {

const tw_plan& read_plan(const tw_plan* given, std::string_view operation);

}  // namespace tw
