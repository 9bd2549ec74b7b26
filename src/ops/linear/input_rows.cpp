#include "ops/linear/input_rows.h"

namespace tw {

InputRows::InputRows(const tw_tensor* given_x, const tw_tensor* scales, const tw_tensor* smoothing, tw_device device)
    : x(read_tensor(given_x, "x")),
      device_(device),
      scales_(read_optional_tensor(scales, "x_scales")),
      smoothing_(read_optional_tensor(smoothing, "smoothing")) {
  if (x.ndim != 2 && x.ndim != 3) invalid("x has shape ", x.shape_text(), "; expected [M, K] or [B, M, K]");
  if (x.ndim == 3) batches_ = x.shape[0];
  x.expect_device(device);
  if (scales_ && !scales_->is(TW_TYPE_FLOAT, 32)) scales_->refuse_type("float32");
  if (smoothing_) {
    static_cast<void>(smoothing_->float_type());
    smoothing_->expect_shape({x.columns()}, "[K of x]");
    smoothing_->expect_device(device);
  }
}

ComputeMode InputRows::own_mode() const {
  const ValueType type = x.value_type();
  return {compute_of(type), type == ValueType::kFp8 && scales_ && scales_->ndim == x.ndim && scales_->columns() > 1};
}

void InputRows::expect_mode(ComputeMode mode) const {
  const ValueType type = x.value_type();
  if (is_quantized(type)) {
    if (mode.type != compute_of(type)) {
      invalid("x has type ", name_of(type), ", but attrs.compute asks for ", name_of(mode.type), "; use ",
              type == ValueType::kInt8 ? "TW_COMPUTE_A8" : "TW_COMPUTE_FP8 or TW_COMPUTE_FP8_BLOCKS");
    }
    if (!scales_) invalid("x_scales is NULL, but x has type ", name_of(type), "; give the scales of its rows");
    if (smoothing_) invalid("smoothing is set, but x has type ", name_of(type), "; smooth it when it is quantized");
  }
  if (scales_) expect_scales(*scales_, mode);
}

void InputRows::expect_scales(const Tensor& scales, ComputeMode mode) const {
  if (!is_quantized(mode.type)) {
    invalid("x_scales is set, but x is multiplied in ", name_of(mode.type),
            "; set attrs.compute to TW_COMPUTE_A8 or TW_COMPUTE_FP8");
  }
  if (mode.scales_blocks) {
    if (x.is_float()) invalid("x_scales is set, but the blocks of a float x get their own scales; leave it NULL");
    scales.expect_shape(batches_, {x.rows(), blocks()}, "[M, K/128]");
  } else if (scales.elements == 1) {
    scales.expect_host_or_device(device_);
    return;
  } else if (scales.ndim == x.ndim) {
    scales.expect_shape(batches_, {x.rows(), 1}, "[M, 1]");
  } else {
    scales.expect_shape(scales.ndim > 1 ? batches_ : std::nullopt, {x.rows()}, "[M]");
  }
  scales.expect_device(device_);
}

RowScales InputRows::scales(ComputeMode mode, bool read) const {
  if (!scales_) return {};
  if (mode.scales_blocks || scales_->elements != 1 || !scales_->is_read_by_host()) {
    return {.column = scales_->ndim == x.ndim ? scales_->matrix() : scales_->as_column(),
            .by_blocks = mode.scales_blocks};
  }
  if (!read) return {};
  const float scale = scales_->scalar<float>().value;
  if (x.is_float() && (!std::isfinite(scale) || scale < kLeastRowScale)) {
    invalid("x_scales is ", scale, "; a static scale is finite, and 2^-126 or more");
  }
  return {.common = scale};
}

}  // namespace tw
