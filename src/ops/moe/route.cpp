// tw_route_plan and tw_route_run: all validation, then the plugin.
#include <tuple>

#include "common/ops/router.h"
#include "core/operation.h"
#include "ops/moe/operands.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_route_tensors& t, tw_device device)
      : logits(read_tensor(t.logits, "logits")),
        routes(t.ids, t.weights, read_rows(logits, "[T, E]")),
        bias(read_optional_tensor(t.choice_bias, "choice_bias")),
        x(read_optional_tensor(t.x, "x")),
        router(read_optional_tensor(t.router, "router")),
        router_bias(read_optional_tensor(t.router_bias, "router_bias")) {
    expect_flags(t.flags, 0, "tensors.flags");
    expect_size(logits.rows(), 0, kMaxM, "T of logits");
    expect_size(logits.columns(), 1, kMaxExperts, "E of logits");
    if (routes.top_k() > logits.columns())
      invalid("ids has ", routes.top_k(), " columns, but logits has only ", logits.columns(), " experts to choose");
    expect_floats(bias, {logits.columns()}, "[E]");
    routes.ids.expect_distinct_elements();
    routes.weights.expect_distinct_elements();
    expect_on_device({logits, routes.ids, routes.weights, bias, x, router, router_bias}, device);
    if (!router && (x || router_bias)) invalid("router is NULL, but ", x ? "x" : "router_bias", " is set");
    if (!router) return;
    if (!x) invalid("x is NULL, but router needs it");
    read_rows(*router, "[E, K]");
    expect_size(router->columns(), 1, kMaxK, "K of router");
    expect_floats(router, {logits.columns(), router->columns()}, "[E of logits, K]");
    expect_floats(x, {logits.rows(), router->columns()}, "[T, K of router]");
    expect_floats(router_bias, {logits.columns()}, "[E]");
    if (!logits.is(TW_TYPE_FLOAT, 32)) logits.refuse_type("float32, since the router writes them");
    logits.expect_distinct_elements();
  }

  // What a plan with a router is made for.
  [[nodiscard]] std::optional<LinearSpec> product() const {
    if (!x || !router) return std::nullopt;
    return LinearSpec{.weight = WeightLayout::of_dense(static_cast<int32_t>(router->rows()),
                                                       static_cast<int32_t>(router->columns()), router->float_type()),
                      .compute = compute_of(x->float_type())};
  }

  Tensor logits;
  Routes routes;
  std::optional<Tensor> bias;
  std::optional<Tensor> x;
  std::optional<Tensor> router;
  std::optional<Tensor> router_bias;
};

std::string product_text(const std::optional<LinearSpec>& product) {
  if (!product) return "none";
  return text(name_of(element_of(product->weight.type)), " with K = ", product->weight.k, ", for an x of ",
              name_of(product->compute));
}

void read_groups(const tw_route_attrs& attrs, RouteSpec& rule) {
  if (attrs.groups == 0) {
    if (attrs.kept_groups != 0) invalid("attrs.kept_groups is ", attrs.kept_groups, ", but attrs.groups is 0");
    if (rule.groups_by_best) invalid("attrs.flags has TW_ROUTE_GROUPS_BY_BEST, but attrs.groups is 0");
    return;
  }
  if (attrs.groups < 0 || rule.experts % attrs.groups != 0)
    invalid("attrs.groups is ", attrs.groups, "; expected a divisor of E = ", rule.experts);
  expect_range(attrs.kept_groups, 1, attrs.groups, "attrs.kept_groups");
  rule.groups = static_cast<int32_t>(attrs.groups);
  rule.kept_groups = static_cast<int32_t>(attrs.kept_groups);
  const int kept = rule.experts / rule.groups * rule.kept_groups;
  if (kept < rule.top_k)
    invalid("attrs.kept_groups is ", rule.kept_groups, ", which leaves ", kept, " experts for k = ", rule.top_k);
}

class Route {
 public:
  static constexpr std::string_view kName = "tw_route";

  Route(tw_plan& plan, const tw_route_attrs* given, const tw_route_tensors& tensors) {
    const tw_route_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, TW_ROUTE_UNNORMALIZED | TW_ROUTE_GROUPS_BY_BEST | TW_ROUTE_BATCH_INVARIANT,
                 "attrs.flags");
    expect_enumerator(attrs.scoring, TW_SCORING_SIGMOID, "attrs.scoring", "TW_SCORING_*");
    const Operands operands(tensors, plan.context->device);
    rule_ = {.experts = static_cast<int32_t>(operands.logits.columns()),
             .top_k = operands.routes.top_k(),
             .scale = read_positive(attrs.scale, 1, "attrs.scale"),
             .sigmoid = attrs.scoring == TW_SCORING_SIGMOID,
             .normalizes = (attrs.flags & TW_ROUTE_UNNORMALIZED) == 0,
             .groups_by_best = (attrs.flags & TW_ROUTE_GROUPS_BY_BEST) != 0};
    read_groups(attrs, rule_);
    product_ = operands.product();
    if (product_ || attrs.max_m != 0) plan.set_row_bound(attrs.max_m, operands.logits);
    if (!product_) {
      plan.attach(rule_);
      return;
    }
    expect_size(plan.max_m, 0, kMaxElements / rule_.experts, attrs.max_m != 0 ? "attrs.max_m" : "T of x");
    product_->max_m = plan.max_m;
    product_->batch_invariant = (attrs.flags & TW_ROUTE_BATCH_INVARIANT) != 0;
    plan.attach(RouterSpec{*product_, rule_});
  }

  void run(const tw_plan& plan, const tw_route_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, plan.context->device);
    const auto& [logits, routes, bias, x, router, router_bias] = operands;
    if (logits.columns() != rule_.experts)
      invalid("logits has shape ", logits.shape_text(), ", but the plan is for E = ", rule_.experts);
    routes.expect_planned(rule_.top_k);
    plan.expect_row_bound(logits);
    expect_planned(operands.product());
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({routes.ids, routes.weights}, {logits, bias});
    if (router)
      expect_addresses({logits, routes.ids, routes.weights, plan.workspace(launch)}, {x, router, router_bias, bias});
    if (logits.elements == 0) return;
    RouteCall call{.rule = rule_,
                   .logits = logits.matrix(),
                   .bias = bias ? bias->as_row() : Matrix{},
                   .ids = routes.expert_ids(),
                   .weights = routes.weights.matrix(),
                   .tokens = static_cast<int32_t>(logits.rows())};
    if (!x || !router) {
      plan.run(call, launch);
      return;
    }
    RouterCall whole{.x = x->matrix(),
                     .router = router->matrix(),
                     .bias = router_bias ? router_bias->as_row() : Matrix{},
                     .route = call,
                     .columns = static_cast<int32_t>(x->columns())};
    plan.run(whole, launch);
  }

 private:
  void expect_planned(const std::optional<LinearSpec>& given) const {
    const auto kind = [](const std::optional<LinearSpec>& spec) {
      return spec ? std::optional(std::tuple(spec->weight.type, spec->weight.k, spec->compute)) : std::nullopt;
    };
    if (kind(given) != kind(product_))
      invalid("router is ", product_text(given), ", but the plan's is ", product_text(product_));
  }

  RouteSpec rule_;
  std::optional<LinearSpec> product_;
};

}  // namespace
}  // namespace tw

tw_status tw_route_plan(const tw_context* context, const tw_route_attrs* attrs, const tw_route_tensors* tensors,
                        tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Route>(context, attrs, tensors, plan, error);
}

tw_status tw_route_run(const tw_plan* plan, const tw_route_tensors* tensors, const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::Route>(plan, tensors, launch, error);
}
