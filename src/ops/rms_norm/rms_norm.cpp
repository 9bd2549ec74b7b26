// tw_rms_norm_plan and tw_rms_norm_run: all validation, then the plugin.
#include "common/ops/rms_norm.h"

#include <cfloat>

#include "core/operation.h"
#include "ops/epilogue/shape.h"
#include "ops/rms_norm/row_norm.h"

namespace tw {
namespace {

struct Rule {
  explicit Rule(const tw_rms_norm_attrs& attrs)
      : flags(attrs.flags), epsilon(read_epsilon(attrs.epsilon, "attrs.epsilon")) {
    expect_flags(flags,
                 TW_NORM_ONE_PLUS_WEIGHT | TW_NORM_BEFORE_RESIDUAL | TW_NORM_SUBTRACT_MEAN | TW_NORM_SIGMOID_GATE,
                 "attrs.flags");
    if (attrs.scale == 0) return;
    if (std::isnan(attrs.scale) || std::abs(attrs.scale) < FLT_MIN || std::abs(attrs.scale) > FLT_MAX)
      invalid("attrs.scale is ", attrs.scale, "; expected a normal FP32 number, or 0 for the default");
    scale = static_cast<float>(attrs.scale);
  }

  [[nodiscard]] bool has(uint32_t flag) const { return (flags & flag) != 0; }

  uint32_t flags;
  float epsilon;
  float scale = 1;
};

struct Operands {
  Operands(const tw_rms_norm_tensors& t, const Rule& rule, tw_device device)
      : x(read_tensor(t.x, "x")),
        y(read_tensor(t.y, "y")),
        weight(read_optional_tensor(t.weight, "weight")),
        residual(read_optional_tensor(t.residual, "residual")),
        sum(read_optional_tensor(t.sum, "sum")),
        bias(read_optional_tensor(t.bias, "bias")),
        gate(read_optional_tensor(t.gate, "gate")),
        shape(read_shape(x, 1)) {
    expect_flags(t.flags, 0, "tensors.flags");
    expect_float_types({x, y, weight, residual, sum, bias, gate});
    for_each_operand({y, residual, sum, gate}, [&](const Tensor& tensor) { tensor.expect_shape_of(x); });
    for_each_operand({weight, bias}, [&](const Tensor& vector) { vector.expect_shape({shape.n}, "[N]"); });
    for_each_operand({y, sum}, [](const Tensor& output) { output.expect_distinct_elements(); });
    expect_on_device({x, y, weight, residual, sum, bias, gate}, device);
    if (rule.has(TW_NORM_ONE_PLUS_WEIGHT) && !weight) invalid("weight is NULL, but TW_NORM_ONE_PLUS_WEIGHT needs it");
    if (rule.has(TW_NORM_SIGMOID_GATE) && !gate) invalid("gate is NULL, but TW_NORM_SIGMOID_GATE needs it");
    if (!rule.has(TW_NORM_BEFORE_RESIDUAL)) return;
    if (!residual) invalid("residual is NULL, but TW_NORM_BEFORE_RESIDUAL needs it");
    if (sum) invalid("sum is given, but with TW_NORM_BEFORE_RESIDUAL the sum is y itself");
  }

  [[nodiscard]] std::optional<RmsNormCall> bind(const Rule& rule) const {
    expect_addresses({y, sum}, {weight, bias});
    expect_in_place({y, sum}, {x, residual, gate});
    if (x.elements == 0) return std::nullopt;
    const bool late = rule.has(TW_NORM_BEFORE_RESIDUAL);
    return RmsNormCall{.x = x.matrix(),
                       .y = y.matrix(),
                       .weight = weight ? weight->as_row() : Matrix{},
                       .residual = residual && !late ? residual->matrix() : Matrix{},
                       .sum = sum ? sum->matrix() : Matrix{},
                       .batches = static_cast<int32_t>(shape.batches.value_or(1)),
                       .rows = static_cast<int32_t>(shape.m),
                       .columns = static_cast<int32_t>(shape.n),
                       .epsilon = rule.epsilon,
                       .weight_offset = rule.has(TW_NORM_ONE_PLUS_WEIGHT) ? 1.0F : -0.0F,
                       .extras = {.bias = bias ? bias->as_row() : Matrix{},
                                  .gate = gate ? gate->matrix() : Matrix{},
                                  .late_residual = residual && late ? residual->matrix() : Matrix{},
                                  .scale = rule.scale,
                                  .subtracts_mean = rule.has(TW_NORM_SUBTRACT_MEAN),
                                  .sigmoid_gate = rule.has(TW_NORM_SIGMOID_GATE)}};
  }

  Tensor x;
  Tensor y;
  std::optional<Tensor> weight;
  std::optional<Tensor> residual;
  std::optional<Tensor> sum;
  std::optional<Tensor> bias;
  std::optional<Tensor> gate;
  OutputShape shape;
};

class RmsNorm {
 public:
  static constexpr std::string_view kName = "tw_rms_norm";

  RmsNorm(tw_plan& plan, const tw_rms_norm_attrs* attrs, const tw_rms_norm_tensors& tensors)
      : rule_(read_optional_struct(attrs, "attrs")) {
    static_cast<void>(Operands(tensors, rule_, plan.context->device));
    plan.attach(RmsNormSpec{});
  }

  void run(const tw_plan& plan, const tw_rms_norm_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, rule_, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind(rule_)) plan.run(*call, launch);
  }

 private:
  Rule rule_;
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
