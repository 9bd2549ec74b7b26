// tw_grouped_linear_plan and tw_grouped_linear_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/moe/product.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_grouped_linear_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        offsets(read_tensor(t.offsets, "offsets")),
        indices(offsets.indices()),
        experts(t.stack, "stack", t.bias, "bias", device),
        y(read_tensor(t.y, "y")) {
    expect_flags(t.flags, 0, "tensors.flags");
    const Stack& stack = experts.stack;
    const int64_t rows = read_rows(x, "[R, K]");
    x.expect_shape({rows, stack.layout.k}, "[R, K of the stack]");
    offsets.expect_shape({stack.experts + 1}, "[E + 1]");
    expect_floats(y, {rows, stack.outputs()}, stack.layout.gated ? "[R, N / 2]" : "[R, N]");
    y.expect_distinct_elements();
    expect_on_device({x, offsets, y}, device);
  }

  Tensor x;
  Tensor offsets;
  Indices indices;
  StackOperand experts;
  Tensor y;
};

class GroupedLinear {
 public:
  static constexpr std::string_view kName = "tw_grouped_linear";

  GroupedLinear(tw_plan& plan, const tw_expert_attrs* attrs, const tw_grouped_linear_tensors& tensors)
      : GroupedLinear(plan, attrs, Operands(tensors, plan.context->device)) {}

  void run(const tw_plan& plan, const tw_grouped_linear_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, plan.context->device);
    planned_.expect_fit(plan, o.experts, o.x, o.y);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({o.y, plan.workspace(launch)}, {o.x, o.offsets, o.experts.bytes, o.experts.bias});
    if (o.x.elements == 0) return;
    GroupedLinearCall call{.x = o.x.matrix(),
                           .offsets = o.indices,
                           .product = o.experts.product(planned_.activation),
                           .y = o.y.matrix(),
                           .rows = static_cast<int32_t>(o.x.rows())};
    plan.run(call, launch);
  }

 private:
  GroupedLinear(tw_plan& plan, const tw_expert_attrs* attrs, const Operands& o)
      : planned_(plan, attrs, o.experts, o.x, o.y, std::min(kMaxM, kMaxElements / o.experts.stack.layout.n)) {
    plan.attach(GroupedLinearSpec{planned_.options, o.experts.stack.layout});
  }

  PlannedExperts planned_;
};

}  // namespace
}  // namespace tw

tw_status tw_grouped_linear_plan(const tw_context* context, const tw_expert_attrs* attrs,
                                 const tw_grouped_linear_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::GroupedLinear>(context, attrs, tensors, plan, error);
}

tw_status tw_grouped_linear_run(const tw_plan* plan, const tw_grouped_linear_tensors* tensors, const tw_launch* launch,
                                tw_error* error) {
  return tw::run_operation<tw::GroupedLinear>(plan, tensors, launch, error);
}
