#include "linear/product.h"

#include "size_limits.h"
#include "weight/weight.h"

namespace tw {

Product::Product(const tw_linear_tensors* given, tw_device device)
    : tensors(read_struct(given, "tensors")), x(read_tensor(tensors.x, "x")) {
  expect_flags(tensors.flags, 0, "tensors.flags");
  if (x.ndim != 2 && x.ndim != 3) invalid("x has shape ", x.shape_text(), "; expected [M, K] or [B, M, K]");
  if (x.ndim == 3) batches_ = x.shape[0];
  if ((tensors.weight == nullptr) == (tensors.dense_weight == nullptr)) {
    invalid("weight and dense_weight are both ", tensors.weight == nullptr ? "NULL" : "set", "; give one of them");
  }
  if (tensors.weight != nullptr) {
    read_packed(device);
  } else {
    read_dense(device);
  }
  x.expect_shape(batches_, {x.rows(), layout_.k}, "[M, K of the weight]");
  x.expect_device(device);
}

void Product::read_packed(tw_device device) {
  const tw_weight& packed = read_handle(tensors.weight, "weight");
  if (!same_device(packed.context->device, device)) {
    invalid("weight is on the device ", device_text(packed.context->device), "; expected ", device_text(device));
  }
  layout_ = packed.layout;
  weight = byte_range(packed.packed, layout_.bytes(), "weight");
}

void Product::read_dense(tw_device device) {
  weight = read_tensor(tensors.dense_weight, "dense_weight");
  if (weight.ndim < 2 || weight.ndim > x.ndim) {
    invalid("dense_weight has shape ", weight.shape_text(), "; expected [N, K], or [B, N, K] if x is [B, M, K]");
  }
  const int64_t n = weight.rows();
  const int64_t k = weight.columns();
  if (weight.ndim == 3) weight.expect_shape(batches_, {n, k}, "[N, K]");
  expect_size(k, 1, kMaxK, "K of dense_weight");
  expect_size(n, 1, std::min(kMaxN, kMaxElements / k), "N of dense_weight");
  weight.expect_device(device);
  layout_ = WeightLayout::of_dense(static_cast<int32_t>(n), static_cast<int32_t>(k), weight.float_type());
}

OutputShape Product::shape() const { return {batches_, x.rows(), layout_.n}; }

WeightLayout Product::layout(const tw_epilogue_attrs& epilogue) const {
  WeightLayout layout = layout_;
  layout.gated = (epilogue.flags & TW_EPILOGUE_GATED) != 0;
  if (layout.dense) {
    if (layout.gated && layout.n % 2 != 0)
      invalid("dense_weight has ", layout.n, " rows, but TW_EPILOGUE_GATED needs an even number");
  } else if (layout.gated != layout_.gated) {
    invalid(layout_.gated ? "weight was made with TW_WEIGHT_GATED, so epilogue.flags needs TW_EPILOGUE_GATED"
                          : "epilogue.flags has TW_EPILOGUE_GATED, which needs a weight made with TW_WEIGHT_GATED");
  }
  return layout;
}

LinearCall Product::call(const WeightLayout& layout, const Epilogue& epilogue) const {
  return {.x = x.matrix(),
          .weight = layout,
          .packed = layout.dense ? nullptr : weight.data,
          .dense = layout.dense ? weight.matrix() : Matrix{},
          .batches = static_cast<int32_t>(batches_.value_or(1)),
          .epilogue = epilogue};
}

}  // namespace tw
