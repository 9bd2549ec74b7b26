// tw_epilogue_backward_plan and tw_epilogue_backward_run: all validation, then the plugin.
#include "common/ops/epilogue_backward.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

bool is_gated(const tw_epilogue_attrs& attrs) { return (attrs.flags & TW_EPILOGUE_GATED) != 0; }

OutputShape shape_of(const tw_epilogue_backward_tensors& tensors, const tw_epilogue_attrs& attrs) {
  return read_shape(read_tensor(tensors.y_gradient, "y_gradient"), is_gated(attrs) ? 2 : 1);
}

class Operands {
 public:
  Operands(const tw_epilogue_attrs& attrs, const tw_epilogue_backward_tensors& t, const OutputShape& shape,
           tw_device device)
      : forward(attrs, {.y = t.y_gradient, .bias = t.bias, .alpha = t.alpha, .rng = t.rng, .mask = t.mask}, shape,
                device, Pass::kBackward),
        x_(read_optional_tensor(t.x, "x")),
        x_gradient_(read_optional_tensor(t.x_gradient, "x_gradient")),
        bias_gradient_(read_optional_tensor(t.bias_gradient, "bias_gradient")),
        batches_(static_cast<int32_t>(shape.batches.value_or(1))),
        bias_by_row_(attrs.bias_kind == TW_BIAS_PER_ROW) {
    expect_flags(t.flags, 0, "tensors.flags");
    if (!x_gradient_ && !bias_gradient_) invalid("x_gradient and bias_gradient are both NULL; ask for one at least");
    if (!x_ && (is_gated(attrs) || attrs.activation != TW_ACTIVATION_NONE))
      invalid("x is NULL, but the gradient of an activation or a gate depends on it");
    if (t.rng != nullptr && t.mask != nullptr) invalid("rng and mask are both set; give one of them");
    for_each_operand({x_, x_gradient_}, [&](const Tensor& tensor) {
      tensor.expect_shape(shape.batches, {shape.m, shape.n}, "[M, N]");
      static_cast<void>(tensor.float_type());
    });
    if (bias_gradient_) {
      forward.expect_like_bias(*bias_gradient_);
      if (const std::optional<Tensor>& bias = forward.bias()) bias_gradient_->expect_shape_of(*bias);
    }
    expect_on_device({x_, x_gradient_, bias_gradient_}, device);
    for_each_operand({x_gradient_, bias_gradient_}, [](const Tensor& output) { output.expect_distinct_elements(); });
  }

  [[nodiscard]] bool writes_anything() const {
    return forward.y().elements != 0 || (bias_gradient_ && bias_gradient_->elements != 0);
  }

  [[nodiscard]] EpilogueBackwardCall bind(const Tensor& workspace) const {
    const Epilogue epilogue = forward.bind();
    expect_addresses({bias_gradient_, workspace}, {forward.y(), x_, x_gradient_});
    for_each_operand({x_gradient_, bias_gradient_, workspace},
                     [&](const Tensor& output) { forward.expect_others_apart(output); });
    if (x_gradient_) {
      for_each_operand({x_, forward.y()}, [&](const Tensor& input) { x_gradient_->expect_apart_or_same(input); });
    }
    return {.epilogue = epilogue,
            .x = x_ ? x_->matrix() : Matrix{},
            .x_gradient = x_gradient_ ? x_gradient_->matrix() : Matrix{},
            .bias_gradient = bias_gradient_ ? bias_gradient_->as_row() : Matrix{},
            .bias_by_row = bias_by_row_,
            .batches = batches_};
  }

  EpilogueOperands forward;

 private:
  std::optional<Tensor> x_;
  std::optional<Tensor> x_gradient_;
  std::optional<Tensor> bias_gradient_;
  int32_t batches_;
  bool bias_by_row_;
};

class EpilogueBackward {
 public:
  static constexpr std::string_view kName = "tw_epilogue_backward";

  EpilogueBackward(tw_plan& plan, const tw_epilogue_attrs* attrs, const tw_epilogue_backward_tensors& tensors)
      : planned_(plan, attrs, shape_of(tensors, read_optional_struct(attrs, "epilogue"))) {
    const Operands operands(planned_.attrs, tensors, shape_of(tensors, planned_.attrs), plan.context->device);
    gradient_type_ = operands.forward.y().dtype;
    const bool by_row = planned_.attrs.bias_kind == TW_BIAS_PER_ROW;
    plan.attach(EpilogueBackwardSpec{by_row ? 0 : static_cast<int32_t>(planned_.n)});
  }

  void run(const tw_plan& plan, const tw_epilogue_backward_tensors& tensors, const tw_launch* given_launch) const {
    const Tensor y_gradient = read_tensor(tensors.y_gradient, "y_gradient");
    const OutputShape shape = shape_of(tensors, planned_.attrs);
    planned_.expect_shape(y_gradient, shape);
    expect_planned_type(y_gradient, gradient_type_);
    const Operands operands(planned_.attrs, tensors, shape, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    EpilogueBackwardCall call = operands.bind(plan.workspace(launch));
    if (operands.writes_anything()) plan.run(call, launch);
  }

 private:
  PlannedEpilogue planned_;
  tw_dtype gradient_type_{};  // Of y_gradient.
};

}  // namespace
}  // namespace tw

tw_status tw_epilogue_backward_plan(const tw_context* context, const tw_epilogue_attrs* attrs,
                                    const tw_epilogue_backward_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::EpilogueBackward>(context, attrs, tensors, plan, error);
}

tw_status tw_epilogue_backward_run(const tw_plan* plan, const tw_epilogue_backward_tensors* tensors,
                                   const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::EpilogueBackward>(plan, tensors, launch, error);
}
