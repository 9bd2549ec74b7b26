#include "ops/linear/product.h"

#include "core/size_limits.h"
#include "ops/rms_norm/row_norm.h"
#include "weight/ortho.h"

namespace tw {

Product::Product(const tw_linear_tensors& given, tw_device device)
    : tensors(given),
      input(tensors.x, tensors.x_scales, tensors.smoothing, device),
      norm_weight(read_norm_weight(tensors.norm_weight, "norm_weight", input.x, device)),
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
  if (tensors.next_weight != nullptr) {
    const tw_weight& next = read_weight(tensors.next_weight, device, "next_weight");
    next_ = {static_cast<const uint8_t*>(next.memory.data()), next.bytes().elements};
  }
  input.x.expect_shape(input.count().batches, {input.x.rows(), parts().front().layout.k}, "[M, K of the weight]");
}

void Product::read_packed(tw_device device) {
  const tw_weight& packed = read_weight(tensors.weight, device);
  weight = packed.bytes();
  if (tensors.ortho != nullptr) ortho_ = read_ortho(tensors.ortho, packed).bytes();
}

void Product::read_dense(tw_device device) {
  if (tensors.ortho != nullptr) invalid("ortho is set, but it corrects only an int4 weight, not dense_weight");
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
  dense_.layout = WeightLayout::of_dense(static_cast<int32_t>(n), static_cast<int32_t>(k), weight.float_type());
}

Parts Product::parts() const { return tensors.weight != nullptr ? Parts(tensors.weight->parts) : Parts(&dense_, 1); }

OutputShape Product::shape() const {
  return {input.count().batches, input.x.rows(), tensors.weight != nullptr ? tensors.weight->n() : dense_.layout.n};
}

void Product::expect_gating(const tw_epilogue_attrs& epilogue) const {
  const bool gated = (epilogue.flags & TW_EPILOGUE_GATED) != 0;
  if (tensors.weight == nullptr) {
    if (gated && dense_.layout.n % 2 != 0)
      invalid("dense_weight has ", dense_.layout.n, " rows, but TW_EPILOGUE_GATED needs an even number");
  } else if (gated != ((tensors.weight->flags & TW_WEIGHT_GATED) != 0)) {
    invalid(gated ? "epilogue.flags has TW_EPILOGUE_GATED, which needs a weight made with TW_WEIGHT_GATED"
                  : "weight was made with TW_WEIGHT_GATED, so epilogue.flags needs TW_EPILOGUE_GATED");
  }
}

void Product::expect_mode(ComputeMode mode) const {
  input.expect_mode(mode);
  tw::expect_mode(parts(), mode);
  if (mode.type != ComputeType::kInt8) return;
  // Only eight-bit codes reach -128, whose square fits in INT32 once less.
  for (const WeightPart& part : parts())
    expect_size(part.layout.k, 1, kMaxInt8K - (part.layout.type == WeightType::kInt8 ? 1 : 0), "K in mode a8");
}

LinearCall Product::call(ComputeMode mode, const Epilogue& epilogue) const {
  LinearCall call{.x = input.x.matrix(),
                  .x_scales = input.scales(mode, false),
                  .smoothing = input.smoothing(),
                  .batches = static_cast<int32_t>(input.count().batches.value_or(1)),
                  .epilogue = epilogue};
  if (parts().size() > 1) return call;
  const WeightPart& part = parts().front();
  call.weight = part.layout;
  call.weight.gated = epilogue.gated;
  call.packed = part.packed(weight.data);
  call.dense = tensors.weight != nullptr ? part.dense(weight.data) : weight.matrix();
  return call;
}

void Product::bind(LinearCall& call, ComputeMode mode) const {
  call.x_scales = input.scales(mode, true);
  call.ortho = bind_ortho(tensors.ortho, ortho_alpha_);
  call.next = next_;
}

}  // namespace tw
