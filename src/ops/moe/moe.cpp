// tw_moe_plan and tw_moe_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/moe/product.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_moe_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        routes(t.ids, t.weights, read_rows(x, "[T, H]")),
        up(t.up, "up", t.up_bias, "up_bias", device),
        down(t.down, "down", t.down_bias, "down_bias", device),
        y(read_tensor(t.y, "y")),
        residual(read_optional_tensor(t.residual, "residual")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        counter(skipped ? skipped->counter() : Counter{}) {
    expect_flags(t.flags, 0, "tensors.flags");
    const int64_t hidden = up.stack.layout.k;
    const WeightLayout& last = down.stack.layout;
    if (down.stack.experts != up.stack.experts || last.n != hidden || last.k != up.stack.outputs() || last.gated) {
      invalid("down has shape ", down.shape_text(), ", but up has ", up.shape_text(),
              "; expected E x [H, I] = ", up.stack.experts, " x [", hidden, ", ", up.stack.outputs(), "], not gated");
    }
    x.expect_shape({x.rows(), hidden}, "[T, H]");
    for (const auto& like_x : {std::optional(y), residual}) expect_floats(like_x, {x.rows(), hidden}, "[T, H]");
    y.expect_distinct_elements();
    expect_on_device({x, routes.ids, routes.weights, y, residual, skipped}, device);
  }

  [[nodiscard]] int64_t most_tokens() const {
    return std::min(kMaxM, kMaxElements / std::max(up.stack.layout.n, down.stack.layout.n)) / routes.top_k();
  }

  void expect_addresses(const Tensor& workspace) const {
    tw::expect_addresses({y, skipped, workspace},
                         {x, routes.ids, routes.weights, up.bytes, up.bias, down.bytes, down.bias});
    if (!residual) return;
    tw::expect_addresses({skipped, workspace}, {residual});
    y.expect_apart_or_same(*residual);
  }

  Tensor x;
  Routes routes;
  StackOperand up;
  StackOperand down;
  Tensor y;
  std::optional<Tensor> residual;
  std::optional<Tensor> skipped;
  Counter counter;
};

class Moe {
 public:
  static constexpr std::string_view kName = "tw_moe";

  Moe(tw_plan& plan, const tw_expert_attrs* attrs, const tw_moe_tensors& tensors)
      : Moe(plan, attrs, Operands(tensors, plan.context->device)) {}

  void run(const tw_plan& plan, const tw_moe_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, plan.context->device);
    planned_.expect_fit(plan, o.up, o.x, o.y);
    o.down.expect_fit(down_);
    o.routes.expect_planned(top_k_);
    const tw_launch launch = plan.read_launch(given_launch);
    o.expect_addresses(plan.workspace(launch));
    if (o.x.elements == 0) return;
    MoeCall call{.x = o.x.matrix(),
                 .ids = o.routes.expert_ids(),
                 .weights = o.routes.weights.matrix(),
                 .up = o.up.product(planned_.activation),
                 .down = o.down.product(),
                 .residual = o.residual ? o.residual->matrix() : Matrix{},
                 .y = o.y.matrix(),
                 .skipped = o.counter,
                 .tokens = static_cast<int32_t>(o.x.rows()),
                 .top_k = top_k_};
    plan.run(call, launch);
  }

 private:
  Moe(tw_plan& plan, const tw_expert_attrs* attrs, const Operands& o)
      : planned_(plan, attrs, o.up, o.x, o.y, o.most_tokens()), down_(o.down.stack), top_k_(o.routes.top_k()) {
    o.down.expect_mode(planned_.options.compute);
    plan.attach(MoeSpec{planned_.options, o.up.stack.layout, down_.layout, top_k_, o.y.float_type()});
  }

  PlannedExperts planned_;
  Stack down_;
  int32_t top_k_;
};

}  // namespace
}  // namespace tw

tw_status tw_moe_plan(const tw_context* context, const tw_expert_attrs* attrs, const tw_moe_tensors* tensors,
                      tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Moe>(context, attrs, tensors, plan, error);
}

tw_status tw_moe_run(const tw_plan* plan, const tw_moe_tensors* tensors, const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::Moe>(plan, tensors, launch, error);
}
