// A plan's handle, and the launch that each of its runs brings.
#pragma once

#include <memory>
#include <optional>

#include "context.h"

namespace tw {

// What a linear plan's runs are held to.
struct PlannedLinear {
  WeightLayout weight;
  ValueType x_type{};
  ValueType y_type{};
  ValueType compute{};
  tw_epilogue_attrs epilogue{};
};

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
  std::string_view operation;  // As in its functions' names.
  std::shared_ptr<const tw::Context> context;
  int32_t max_m = 0;
  int32_t max_batches = 0;
  int32_t merged_batches = 1;  // Of the planned tensors, which the plugin takes as one tall matrix.
  tw::PlannedLinear linear;
  std::unique_ptr<tw::Plan> backend;

  tw_plan(const tw_context& owner, std::string_view name) : operation(name), context(owner.shared) {}

  // From the attrs' two fields, where 0 stands for the planned rows.
  void set_bounds(int64_t given_m, int64_t given_batches, const tw::RowCount& planned, int64_t most_rows);
  void expect_bounds(const tw::RowCount& rows) const;

  // `plan(result, error)` asks the plugin.
  template <typename Call, typename MakePlan>
  void attach(const MakePlan& plan) {
    tw::PlanOf<Call>* made = nullptr;
    tw::checked([&](tw_error* error) { return plan(&made, error); });
    backend.reset(made);
  }
  // Of the type that was attached.
  template <typename Call>
  void run(Call& call, const tw_launch& launch) const {
    call.stream = launch.stream;
    call.overlap = (launch.flags & TW_LAUNCH_OVERLAP) != 0;
    tw::checked([&](tw_error* error) { return static_cast<const tw::PlanOf<Call>&>(*backend).run(call, error); });
  }

  // What the plugin needs, and room to align it.
  [[nodiscard]] uint64_t workspace_size() const;
  [[nodiscard]] tw_kernel_info kernel(int32_t m, int64_t rank) const;
  // The caller's launch, checked against this plan.
  [[nodiscard]] tw_launch read_launch(const tw_launch* given) const;
};

namespace tw {

const tw_plan& read_plan(const tw_plan* given, std::string_view operation);

}  // namespace tw
