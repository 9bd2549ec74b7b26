// Validates x, with its scales and its smoothing.
#pragma once

#include "common/ops/linear.h"
#include "core/compute_mode.h"
#include "core/plan.h"
#include "core/tensor.h"

namespace tw {

class InputRows {
 public:
  // Checks shapes, types and devices, but not addresses, which a plan does not have yet.
  InputRows(const tw_tensor* given_x, const tw_tensor* scales, const tw_tensor* smoothing, tw_device device);

  [[nodiscard]] RowCount count() const { return {batches_, x.rows()}; }
  [[nodiscard]] int64_t blocks() const { return ceil_div<int64_t>(x.columns(), kScaleBlockColumns); }  // In a row.
  // That of TW_COMPUTE_DEFAULT.
  [[nodiscard]] ComputeMode own_mode() const;
  // Refuses what makes no sense in this mode. The shape of the scales is checked here, since the mode decides it.
  void expect_mode(ComputeMode mode) const;

  template <typename Visit>
  void for_each_tensor(const Visit& visit) const {
    visit(x);
    if (scales_) visit(*scales_);
    if (smoothing_) visit(*smoothing_);
  }

  [[nodiscard]] Matrix smoothing() const { return smoothing_ ? smoothing_->as_row() : Matrix{}; }
  // One that is in host memory is left out, unless `read` is set.
  [[nodiscard]] RowScales scales(ComputeMode mode, bool read) const;

  Tensor x;

 private:
  void expect_scales(const Tensor& scales, ComputeMode mode) const;

  tw_device device_;
  std::optional<int64_t> batches_;
  std::optional<Tensor> scales_;
  std::optional<Tensor> smoothing_;
};

}  // namespace tw
