// tw_gate_plan and tw_gate_run: all validation, then the plugin.
#include "common/ops/gate.h"

#include "core/operation.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_gate_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        gate(read_tensor(t.gate, "gate")),
        y(read_tensor(t.y, "y")),
        residual(read_optional_tensor(t.residual, "residual")),
        shape(read_shape(x, 1)) {
    expect_flags(t.flags, 0, "tensors.flags");
    expect_float_types({x, gate, y, residual});
    for_each_operand({y, residual}, [&](const Tensor& tensor) { tensor.expect_shape_of(x); });
    if (gate.ndim == x.ndim && gate.columns() == 1) {
      gate.expect_shape(shape.batches, {shape.m, 1}, "[M, 1]");
    } else {
      gate.expect_shape_of(x);
    }
    y.expect_distinct_elements();
    expect_on_device({x, gate, y, residual}, device);
  }

  [[nodiscard]] std::optional<GateCall> bind(int32_t activation) const {
    y.expect_data();
    expect_in_place({y}, {x, gate, residual});
    if (gate.columns() != shape.n) y.expect_apart(gate);
    if (x.elements == 0) return std::nullopt;
    return GateCall{.x = x.matrix(),
                    .gate = gate.matrix(),
                    .y = y.matrix(),
                    .residual = residual ? residual->matrix() : Matrix{},
                    .batches = static_cast<int32_t>(shape.batches.value_or(1)),
                    .rows = static_cast<int32_t>(shape.m),
                    .columns = static_cast<int32_t>(shape.n),
                    .activation = activation};
  }

  Tensor x;
  Tensor gate;
  Tensor y;
  std::optional<Tensor> residual;
  OutputShape shape;
};

class Gate {
 public:
  static constexpr std::string_view kName = "tw_gate";

  Gate(tw_plan& plan, const tw_gate_attrs* given, const tw_gate_tensors& tensors) {
    const tw_gate_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, 0, "attrs.flags");
    activation_ = read_plain_activation(attrs.activation);
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(GateSpec{});
  }

  void run(const tw_plan& plan, const tw_gate_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind(activation_)) plan.run(*call, launch);
  }

 private:
  int32_t activation_;
};

}  // namespace
}  // namespace tw

tw_status tw_gate_plan(const tw_context* context, const tw_gate_attrs* attrs, const tw_gate_tensors* tensors,
                       tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Gate>(context, attrs, tensors, plan, error);
}

tw_status tw_gate_run(const tw_plan* plan, const tw_gate_tensors* tensors, const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::Gate>(plan, tensors, launch, error);
}
