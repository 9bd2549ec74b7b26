// The shape of an epilogue that runs alone, forward or backward.
#pragma once

#include "core/operation.h"
#include "ops/epilogue/operands.h"

namespace tw {

inline constexpr int64_t kMaxEpilogueN = int64_t{1} << 30;

// From a tensor with N / `divisor` columns.
inline OutputShape read_shape(const Tensor& rows, int64_t divisor) {
  if (rows.ndim != 2 && rows.ndim != 3)
    invalid(rows.name, " has shape ", rows.shape_text(), "; expected [M, N] or [B, M, N]");
  const OutputShape shape{rows.ndim == 3 ? std::optional(rows.shape[0]) : std::nullopt, rows.rows(),
                          std::min(rows.columns(), kMaxElements) * divisor};
  if (shape.n < 1) invalid(rows.name, " has shape ", rows.shape_text(), "; expected at least one column");
  const int64_t batches = std::max<int64_t>(shape.batches.value_or(1), 1);
  if (shape.n > kMaxEpilogueN || std::max<int64_t>(shape.m, 1) > std::min(kMaxM, kMaxElements / shape.n) / batches) {
    unsupported(rows.name, " has shape ", rows.shape_text(),
                "; the limit is 2^30 for N and for B x M, and 2^38 for B x M x N");
  }
  return shape;
}

// What both directions hold their runs to.
struct PlannedEpilogue {
  int64_t n;
  tw_epilogue_attrs attrs;

  // Sets the plan's bounds too.
  PlannedEpilogue(tw_plan& plan, const tw_epilogue_attrs* given, const OutputShape& shape)
      : n(shape.n), attrs(read_epilogue_attrs(given, n)) {
    plan.max_m = plan.max_batches = static_cast<int32_t>(std::min(kMaxM, kMaxElements / n));
  }

  void expect_shape(const Tensor& rows, const OutputShape& shape) const {
    if (shape.n != n) invalid(rows.name, " has shape ", rows.shape_text(), ", but the plan is for N = ", n);
  }
};

}  // namespace tw
