// tw_rms_norm_plan and tw_rms_norm_run: all validation, then the plugin.
#include "common/ops/rms_norm.h"
#include "core/operation.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

float read_epsilon(const tw_rms_norm_attrs& attrs) {
  expect_flags(attrs.flags, 0, "attrs.flags");
  const bool in_range = attrs.epsilon >= 0x1p-126 && attrs.epsilon <= 1;
  if (attrs.epsilon != 0 && !in_range)
    invalid("attrs.epsilon is ", attrs.epsilon, "; expected 2^-126 to 1, or 0 for the default");
  return in_range ? static_cast<float>(attrs.epsilon) : 1e-6F;
}

struct Operands {
  Operands(const tw_rms_norm_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        y(read_tensor(t.y, "y")),
        weight(read_optional_tensor(t.weight, "weight")),
        residual(read_optional_tensor(t.residual, "residual")),
        sum(read_optional_tensor(t.sum, "sum")),
        shape(read_shape(x, 1)) {
    expect_flags(t.flags, 0, "tensors.flags");
    for_each_operand({x, y, weight, residual, sum},
                     [](const Tensor& tensor) { static_cast<void>(tensor.float_type()); });
    for_each_operand({y, residual, sum}, [&](const Tensor& tensor) { tensor.expect_shape_of(x); });
    if (weight) weight->expect_shape({shape.n}, "[N]");
    for_each_operand({y, sum}, [](const Tensor& output) { output.expect_distinct_elements(); });
    expect_on_device({x, y, weight, residual, sum}, device);
  }

  [[nodiscard]] std::optional<RmsNormCall> bind(float epsilon) const {
    expect_addresses({y, sum}, {weight});
    for_each_operand({x, residual}, [&](const Tensor& input) {
      input.expect_data();
      for_each_operand({y, sum}, [&](const Tensor& output) { output.expect_apart_or_same(input); });
    });
    if (x.elements == 0) return std::nullopt;
    return RmsNormCall{.x = x.matrix(),
                       .y = y.matrix(),
                       .weight = weight ? weight->as_row() : Matrix{},
                       .residual = residual ? residual->matrix() : Matrix{},
                       .sum = sum ? sum->matrix() : Matrix{},
                       .batches = static_cast<int32_t>(shape.batches.value_or(1)),
                       .rows = static_cast<int32_t>(shape.m),
                       .columns = static_cast<int32_t>(shape.n),
                       .epsilon = epsilon};
  }

  Tensor x;
  Tensor y;
  std::optional<Tensor> weight;
  std::optional<Tensor> residual;
  std::optional<Tensor> sum;
  OutputShape shape;
};

class RmsNorm {
 public:
  static constexpr std::string_view kName = "tw_rms_norm";

  RmsNorm(tw_plan& plan, const tw_rms_norm_attrs* attrs, const tw_rms_norm_tensors& tensors)
      : epsilon_(read_epsilon(read_optional_struct(attrs, "attrs"))) {
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(RmsNormSpec{});
  }

  void run(const tw_plan& plan, const tw_rms_norm_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind(epsilon_)) plan.run(*call, launch);
  }

 private:
  float epsilon_;
};

}  // namespace
}  // namespace tw

tw_status tw_rms_norm_plan(const tw_context* context, const tw_rms_norm_attrs* attrs,
                           const tw_rms_norm_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::RmsNorm>(context, attrs, tensors, plan, error);
}

tw_status tw_rms_norm_run(const tw_plan* plan, const tw_rms_norm_tensors* tensors, const tw_launch* launch,
                          tw_error* error) {
  return tw::run_operation<tw::RmsNorm>(plan, tensors, launch, error);
}
