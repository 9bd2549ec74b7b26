// A plan's handle, and the launch that each of its runs brings.
#pragma once

#include <memory>

#include "context.h"

struct tw_plan {
  static constexpr tw::Kind kKind = tw::Kind::kPlan;
  static constexpr const char* kName = "tw_plan";
  tw::Kind kind = kKind;
  std::shared_ptr<const tw::Context> context;
  int32_t max_m = 0;
  int32_t max_batches = 0;
  int32_t merged_batches = 1;  // Of the planned tensors, which the plugin takes as one tall matrix.
  tw::WeightLayout weight;
  tw::ValueType x_type{};
  tw::ValueType y_type{};
  tw_epilogue_attrs epilogue{};
  std::unique_ptr<tw::LinearPlan> linear;

  // What the plugin needs, and room to align it.
  [[nodiscard]] uint64_t workspace_size() const;
  [[nodiscard]] tw_kernel_info kernel(int32_t m, int64_t rank) const;
  // The caller's launch, checked against this plan.
  [[nodiscard]] tw_launch read_launch(const tw_launch* given) const;
};
