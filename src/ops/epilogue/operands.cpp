#include "ops/epilogue/operands.h"

#include <cmath>

#include "common/ops/activations.h"
#include "core/structs.h"

namespace tw {

float read_leaky_slope(float slope, int32_t activation, const char* name) {
  constexpr float kDefault = 0.01F;
  if (!std::isfinite(slope)) invalid(name, " is ", slope, "; expected a finite number");
  if (slope != 0 && activation != TW_ACTIVATION_LEAKY_RELU)
    invalid(name, " is ", slope, ", but only TW_ACTIVATION_LEAKY_RELU has a slope");
  return slope != 0 ? slope : kDefault;
}

int32_t read_plain_activation(int64_t activation) {
  expect_enumerator(activation, TW_ACTIVATION_TANH_CAP, "attrs.activation", "TW_ACTIVATION_*");
  if (activation == TW_ACTIVATION_LEAKY_RELU || activation == TW_ACTIVATION_CLAMPED_SWIGLU ||
      activation == TW_ACTIVATION_TANH_CAP) {
    unsupported("attrs.activation is ", activation, ", which needs a slope, limit or cap; this operation has none");
  }
  return static_cast<int32_t>(activation);
}

tw_epilogue_attrs read_epilogue_attrs(const tw_epilogue_attrs* given, int64_t n) {
  tw_epilogue_attrs attrs = read_optional_struct(given, "epilogue");
  expect_flags(attrs.flags, TW_EPILOGUE_GATED | TW_EPILOGUE_BIT_MASK, "epilogue.flags");
  if (attrs.activation == TW_ACTIVATION_CLAMPED_SWIGLU)
    unsupported("epilogue.activation is ", attrs.activation, ", TW_ACTIVATION_CLAMPED_SWIGLU, which only experts have");
  if (!visit_activation(attrs.activation, 0, [](auto /*function*/) {}))
    refuse_enumerator(attrs.activation, "epilogue.activation", "TW_ACTIVATION_*");
  attrs.leaky_slope = read_leaky_slope(attrs.leaky_slope, attrs.activation, "epilogue.leaky_slope");
  if (attrs.activation != TW_ACTIVATION_TANH_CAP) {
    if (attrs.cap != 0) invalid("epilogue.cap is ", attrs.cap, ", but only TW_ACTIVATION_TANH_CAP has one");
  } else if (std::isnan(attrs.cap) || attrs.cap < 0x1p-20 || attrs.cap > 0x1p20) {
    invalid("epilogue.cap is ", attrs.cap, "; expected 2^-20 to 2^20 for TW_ACTIVATION_TANH_CAP");
  }
  if (std::isnan(attrs.dropout) || attrs.dropout < 0 || attrs.dropout > 1) {
    invalid("epilogue.dropout is ", attrs.dropout, "; expected 0 to 1");
  }
  expect_enumerator(attrs.bias_kind, TW_BIAS_PER_HEAD, "epilogue.bias_kind", "TW_BIAS_*");
  if (attrs.bias_kind != TW_BIAS_PER_HEAD) {
    if (attrs.head_size != 0) invalid("epilogue.head_size is ", attrs.head_size, ", but only TW_BIAS_PER_HEAD has one");
    attrs.head_size = 1;
  } else if (attrs.head_size < 1 || n % attrs.head_size != 0) {
    invalid("epilogue.head_size is ", attrs.head_size, "; expected a divisor of N = ", n);
  }
  return attrs;
}

EpilogueOperands::EpilogueOperands(const tw_epilogue_attrs& attrs, const tw_epilogue_tensors& tensors,
                                   const OutputShape& shape, tw_device device, Pass pass)
    : attrs_(attrs),
      shape_(shape),
      pass_(pass),
      y_(read_tensor(tensors.y, pass == Pass::kForward ? "y" : "y_gradient")),
      bias_(read_optional_tensor(tensors.bias, "bias")),
      residual_(read_optional_tensor(tensors.residual, "residual")),
      mask_(read_optional_tensor(tensors.mask, "mask")),
      alpha_(read_optional_tensor(tensors.alpha, "alpha")),
      beta_(read_optional_tensor(tensors.beta, "beta")),
      rng_(read_optional_tensor(tensors.rng, "rng")) {
  const bool gated = (attrs.flags & TW_EPILOGUE_GATED) != 0;
  const auto check_like_output = [&](const Tensor& tensor) {
    tensor.expect_shape(shape.batches, {shape.m, gated ? shape.n / 2 : shape.n}, gated ? "[M, N / 2]" : "[M, N]");
    static_cast<void>(tensor.float_type());
  };
  check_like_output(y_);
  if (residual_) check_like_output(*residual_);
  if (bias_) expect_like_bias(*bias_);
  check_mask();
  check_scalars();
  expect_on_device({y_, bias_, residual_, mask_}, device);
  if (pass == Pass::kForward)
    for_each_operand({y_, mask_}, [](const Tensor& output) { output.expect_distinct_elements(); });
  for (const auto* scalar : {&alpha_, &beta_, &rng_}) {
    if (*scalar) (*scalar)->expect_host_or_device(device);
  }
}

void EpilogueOperands::expect_like_bias(const Tensor& tensor) const {
  static_cast<void>(tensor.float_type());
  const std::optional<int64_t> batches = tensor.ndim > 1 ? shape_.batches : std::nullopt;
  if (attrs_.bias_kind == TW_BIAS_PER_ROW) {
    tensor.expect_shape(batches, {shape_.m}, "[M]");
  } else {
    tensor.expect_shape(batches, {shape_.n / attrs_.head_size},
                        attrs_.bias_kind == TW_BIAS_PER_HEAD ? "[N / head_size]" : "[N]");
  }
}

void EpilogueOperands::check_mask() const {
  if (!mask_) return;
  if ((attrs_.flags & TW_EPILOGUE_BIT_MASK) != 0) {
    if (!mask_->is(TW_TYPE_UINT, 8)) mask_->refuse_type("uint8 for TW_EPILOGUE_BIT_MASK");
    mask_->expect_shape(shape_.batches, {y_.rows(), ceil_div<int64_t>(y_.columns(), 8)}, "[M, columns of y / 8]");
  } else {
    if (!mask_->is(TW_TYPE_UINT, 8) && !mask_->is(TW_TYPE_BOOL, 8)) mask_->refuse_type("uint8 or bool");
    mask_->expect_shape(shape_.batches, {y_.rows(), y_.columns()}, "[M, columns of y]");
  }
}

void EpilogueOperands::check_scalars() const {
  for (const auto* factor : {&alpha_, &beta_}) {
    if (*factor) (*factor)->expect_one_float();
  }
  if (!rng_) return;
  if (!rng_->is_integer() || rng_->element_size() != 8) rng_->refuse_type("int64 or uint64");
  rng_->expect_shape({2}, "[seed and offset]");
}

void EpilogueOperands::expect_outputs_apart(const Tensor& input) const {
  y_.expect_apart(input);
  if (mask_) mask_->expect_apart(input);
}

void EpilogueOperands::expect_all_apart(const Tensor& workspace) const {
  workspace.expect_apart(y_);
  expect_others_apart(workspace);
}

void EpilogueOperands::expect_others_apart(const Tensor& output) const {
  for_each_operand({bias_, residual_, mask_, alpha_, beta_, rng_},
                   [&](const Tensor& own) { output.expect_apart(own); });
}

void EpilogueOperands::check_addresses() const {
  if (pass_ == Pass::kBackward) {
    expect_addresses({}, {y_, mask_, bias_, alpha_, rng_});
    return;
  }
  expect_addresses({mask_, y_}, {bias_, alpha_, beta_, rng_});
  if (!residual_) return;
  y_.expect_apart_or_same(*residual_);
  expect_addresses({mask_}, {residual_});
}

Epilogue EpilogueOperands::without_scalars() const {
  Epilogue e;
  e.y = y_.matrix();
  e.rows = static_cast<int32_t>(y_.rows());
  e.columns = static_cast<int32_t>(y_.columns());
  e.batch_elements = y_.rows() * y_.columns();
  e.gated = (attrs_.flags & TW_EPILOGUE_GATED) != 0;
  e.activation = attrs_.activation;
  e.activation_parameter =
      attrs_.activation == TW_ACTIVATION_TANH_CAP ? static_cast<float>(attrs_.cap) : attrs_.leaky_slope;
  if (bias_) e.bias = attrs_.bias_kind == TW_BIAS_PER_ROW ? bias_->as_column() : bias_->as_row();
  e.head_size = static_cast<int32_t>(attrs_.head_size);
  if (residual_) e.residual = residual_->matrix();
  if (mask_) {
    e.mask = {.data = mask_->data,
              .row_stride = mask_->strides[mask_->ndim - 2],
              .column_stride = mask_->strides[mask_->ndim - 1],
              .batch_bytes = shape_.batches ? mask_->strides[0] : 0,
              .one_bit = (attrs_.flags & TW_EPILOGUE_BIT_MASK) != 0};
  }
  return e;
}

Epilogue EpilogueOperands::bind() const {
  check_addresses();
  Epilogue e = without_scalars();
  if (alpha_) e.alpha = alpha_->scalar<float>();
  if (beta_) e.beta = beta_->scalar<float>();
  if (attrs_.dropout > 0) bind_dropout(e);
  return e;
}

void EpilogueOperands::bind_dropout(Epilogue& e) const {
  e.drop_threshold = static_cast<uint32_t>(std::lround(attrs_.dropout * 65536.0));
  e.keep_scale = attrs_.dropout < 1 ? 1 / (1 - attrs_.dropout) : 0;
  if (pass_ == Pass::kBackward && mask_) return;
  if (!rng_) {
    invalid("rng is NULL, but epilogue.dropout is ", attrs_.dropout, "; give a seed and an offset",
            pass_ == Pass::kBackward ? ", or the mask" : "");
  }
  e.seed = rng_->scalar<uint64_t>(0);
  e.offset = rng_->scalar<uint64_t>(1);
}

}  // namespace tw
