#include "ops/linear/input_rows.h"

namespace tw {

InputRows::InputRows(const tw_tensor* given_x, const tw_tensor* scales, const tw_tensor* smoothing, tw_device device)
    : x(read_tensor(given_x, "x")),
      scales_(read_optional_tensor(scales, "x_scales")),
      smoothing_(read_optional_tensor(smoothing, "smoothing")) {
  if (x.ndim != 2 && x.ndim != 3) invalid("x has shape ", x.shape_text(), "; expected [M, K] or [B, M, K]");
  if (x.ndim == 3) batches_ = x.shape[0];
  x.expect_device(device);
  if (scales_) {
    if (!scales_->is(TW_TYPE_FLOAT, 32)) scales_->refuse_type("float32");
    if (scales_->elements == 1) {
      scales_->expect_host_or_device(device);
    } else {
      scales_->expect_shape(scales_->ndim > 1 ? batches_ : std::nullopt, {x.rows()}, "[M]");
      scales_->expect_device(device);
    }
  }
  if (smoothing_) {
    static_cast<void>(smoothing_->float_type());
    smoothing_->expect_shape({x.columns()}, "[K of x]");
    smoothing_->expect_device(device);
  }
}

void InputRows::expect_mode(ComputeType compute) const {
  if (scales_ && compute != ComputeType::kInt8) {
    invalid("x_scales is set, but x is multiplied in ", name_of(compute), "; set attrs.compute to TW_COMPUTE_A8");
  }
  if (x.value_type() != ValueType::kInt8) return;
  if (compute != ComputeType::kInt8)
    invalid("x has type int8, but attrs.compute asks for ", name_of(compute), "; use TW_COMPUTE_A8");
  if (!scales_) invalid("x_scales is NULL, but x has type int8; give the scales of its rows");
  if (smoothing_) invalid("smoothing is set, but x has type int8; smooth it when it is quantized");
}

RowScales InputRows::scales(bool read) const {
  if (!scales_) return {};
  if (scales_->elements != 1 || !scales_->on_host()) return {scales_->as_column()};
  if (!read) return {};
  const float scale = scales_->scalar<float>().value;
  if (x.value_type() != ValueType::kInt8 && (!std::isfinite(scale) || scale < kLeastRowScale)) {
    invalid("x_scales is ", scale, "; a static scale is finite, and 2^-126 or more");
  }
  return {.common = scale};
}

}  // namespace tw
