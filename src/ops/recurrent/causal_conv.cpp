// tw_causal_conv_plan and tw_causal_conv_run: all validation, then the plugin.
#include "common/ops/causal_conv.h"

#include "ops/epilogue/operands.h"
#include "ops/recurrent/sequence_operands.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_causal_conv_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        weight(read_tensor(t.weight, "weight")),
        y(read_tensor(t.y, "y")),
        bias(read_optional_tensor(t.bias, "bias")),
        batch(t, device) {
    expect_float_types({x, weight, y, bias});
    if (x.ndim != 2) invalid("x has shape ", x.shape_text(), "; expected [T, C]");
    expect_size(x.rows(), 0, kMaxM, "T of x");
    expect_size(x.columns(), 1, kMaxK, "C of x");
    y.expect_shape_of(x);
    y.expect_distinct_elements();
    if (weight.ndim != 2) invalid("weight has shape ", weight.shape_text(), "; expected [C, W]");
    weight.expect_shape({x.columns(), weight.columns()}, "[C, W]");
    expect_size(weight.columns(), 2, kMaxTaps, "W of weight");
    if (bias) bias->expect_shape({x.columns()}, "[C]");
    const Tensor& states = batch.states;
    if (!states.is(TW_TYPE_FLOAT, 32)) states.expect_type(x.dtype, "it must be float32 or, like x,");
    states.expect_shape({states.shape[0], weight.columns() - 1, x.columns()}, "[slots, W - 1, C]");
    expect_on_device({x, weight, y, bias}, device);
  }

  Tensor x;
  Tensor weight;
  Tensor y;
  std::optional<Tensor> bias;
  SequenceOperands batch;
};

class CausalConv {
 public:
  static constexpr std::string_view kName = "tw_causal_conv";

  CausalConv(tw_plan& plan, const tw_causal_conv_attrs* given, const tw_causal_conv_tensors& tensors) {
    const tw_causal_conv_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, 0, "attrs.flags");
    activation_ = read_plain_activation(attrs.activation);
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(CausalConvSpec{});
  }

  void run(const tw_plan& plan, const tw_causal_conv_tensors& tensors, const tw_launch* given_launch) const {
    const auto [x, weight, y, bias, batch] = Operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    batch.check_addresses(y, plan.workspace(launch), {x, weight, bias});
    if (x.elements == 0 || batch.slots.elements == 0) return;
    CausalConvCall call{.x = x.matrix(),
                        .y = y.matrix(),
                        .weight = weight.matrix(),
                        .bias = bias ? bias->as_row() : Matrix{},
                        .states = batch.pool(),
                        .sequences = batch.sequences(x.rows()),
                        .channels = static_cast<int32_t>(x.columns()),
                        .taps = static_cast<int32_t>(weight.columns()),
                        .activation = activation_};
    plan.run(call, launch);
  }

 private:
  int32_t activation_;
};

}  // namespace
}  // namespace tw

tw_status tw_causal_conv_plan(const tw_context* context, const tw_causal_conv_attrs* attrs,
                              const tw_causal_conv_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::CausalConv>(context, attrs, tensors, plan, error);
}

tw_status tw_causal_conv_run(const tw_plan* plan, const tw_causal_conv_tensors* tensors, const tw_launch* launch,
                             tw_error* error) {
  return tw::run_operation<tw::CausalConv>(plan, tensors, launch, error);
}
