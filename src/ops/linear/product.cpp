#include "ops/linear/product.h"

#include "core/size_limits.h"
#include "weight/ortho.h"

namespace tw {

Product::Product(const tw_linear_tensors& given, tw_device device)
    : tensors(given),
      input(tensors.x, tensors.x_scales, tensors.smoothing, device),
      ortho_alpha_(read_ortho_alpha(tensors.ortho_alpha, tensors.ortho, device)) {
  expect_flags(tensors.flags, 0, "tensors.flags");
  if ((tensors.weight == nullptr) == (tensors.dense_weight == nullptr)) {
    invalid("weight and dense_weight are both ", tensors.weight == nullptr ? "NULL" : "set", "; give one of them");
  }
  if (tensors.weight != nullptr) {
    read_packed(device);
  } else {
    read_dense(device);
  }
  input.x.expect_shape(input.count().batches, {input.x.rows(), layout_.k}, "[M, K of the weight]");
}

void Product::read_packed(tw_device device) {
  const tw_weight& packed = read_handle(tensors.weight, "weight");
  if (!same_device(packed.context->device, device)) {
    invalid("weight is on the device ", device_text(packed.context->device), "; expected ", device_text(device));
  }
  layout_ = packed.layout;
  weight = byte_range(packed.memory.data(), layout_.bytes(), "weight");
  if (tensors.ortho == nullptr) return;
  const tw_ortho& ortho = read_ortho(tensors.ortho, packed);
  ortho_ = byte_range(ortho.memory.data(), ortho.layout.bytes(), "ortho");
}

void Product::read_dense(tw_device device) {
  if (tensors.ortho != nullptr) invalid("ortho is set, but it corrects only a 4-bit weight, not dense_weight");
  weight = read_tensor(tensors.dense_weight, "dense_weight");
  if (weight.ndim < 2 || weight.ndim > input.x.ndim) {
    invalid("dense_weight has shape ", weight.shape_text(), "; expected [N, K], or [B, N, K] if x is [B, M, K]");
  }
  const int64_t n = weight.rows();
  const int64_t k = weight.columns();
  if (weight.ndim == 3) weight.expect_shape(input.count().batches, {n, k}, "[N, K]");
  expect_size(k, 1, kMaxK, "K of dense_weight");
  expect_size(n, 1, std::min(kMaxN, kMaxElements / k), "N of dense_weight");
  weight.expect_device(device);
  layout_ = WeightLayout::of_dense(static_cast<int32_t>(n), static_cast<int32_t>(k), weight.float_type());
}

OutputShape Product::shape() const { return {input.count().batches, input.x.rows(), layout_.n}; }

WeightLayout Product::layout(const tw_epilogue_attrs& epilogue) const {
  WeightLayout layout = layout_;
  layout.gated = (epilogue.flags & TW_EPILOGUE_GATED) != 0;
  if (layout.dense()) {
    if (layout.gated && layout.n % 2 != 0)
      invalid("dense_weight has ", layout.n, " rows, but TW_EPILOGUE_GATED needs an even number");
  } else if (layout.gated != layout_.gated) {
    invalid(layout_.gated ? "weight was made with TW_WEIGHT_GATED, so epilogue.flags needs TW_EPILOGUE_GATED"
                          : "epilogue.flags has TW_EPILOGUE_GATED, which needs a weight made with TW_WEIGHT_GATED");
  }
  return layout;
}

void Product::expect_mode(ComputeMode mode) const {
  input.expect_mode(mode);
  tw::expect_mode(layout_, mode);
  if (mode.type != ComputeType::kInt8) return;
  // Only eight-bit codes reach -128, whose square fits in INT32 once less.
  expect_size(layout_.k, 1, kMaxInt8K - (layout_.type == WeightType::kInt8 ? 1 : 0), "K in mode a8");
}

LinearCall Product::call(const WeightLayout& layout, ComputeMode mode, const Epilogue& epilogue) const {
  return {.x = input.x.matrix(),
          .x_scales = input.scales(mode, false),
          .smoothing = input.smoothing(),
          .weight = layout,
          .packed = layout.dense() ? nullptr : weight.data,
          .dense = layout.dense() ? weight.matrix() : Matrix{},
          .batches = static_cast<int32_t>(input.count().batches.value_or(1)),
          .epilogue = epilogue};
}

void Product::bind(LinearCall& call, ComputeMode mode) const {
  call.x_scales = input.scales(mode, true);
  if (!ortho_) return;
  const Scalar<float> alpha = bind_ortho_alpha(ortho_alpha_);
  const OrthoLayout& stream = tensors.ortho->layout;
  if (!alpha.is_constant(0) && stream.largest != 0) call.ortho = stream.stream(ortho_->data, alpha);
}

}  // namespace tw
