// tw_route_plan and tw_route_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/moe/operands.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_route_tensors& t, tw_device device)
      : logits(read_tensor(t.logits, "logits")),
        routes(t.ids, t.weights, read_rows(logits, "[T, E]")),
        bias(read_optional_tensor(t.bias, "bias")) {
    expect_flags(t.flags, 0, "tensors.flags");
    expect_size(logits.rows(), 0, kMaxM, "T of logits");
    expect_size(logits.columns(), 1, kMaxExperts, "E of logits");
    if (routes.top_k() > logits.columns())
      invalid("ids has ", routes.top_k(), " columns, but logits has only ", logits.columns(), " experts to choose");
    expect_floats(bias, {logits.columns()}, "[E]");
    routes.ids.expect_distinct_elements();
    routes.weights.expect_distinct_elements();
    expect_on_device({logits, routes.ids, routes.weights, bias}, device);
  }

  Tensor logits;
  Routes routes;
  std::optional<Tensor> bias;
};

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
    expect_flags(attrs.flags, TW_ROUTE_UNNORMALIZED | TW_ROUTE_GROUPS_BY_BEST, "attrs.flags");
    expect_enumerator(attrs.scoring, TW_SCORING_SIGMOID, "attrs.scoring", "TW_SCORING_*");
    const Operands operands(tensors, plan.context->device);
    rule_ = {.experts = static_cast<int32_t>(operands.logits.columns()),
             .top_k = operands.routes.top_k(),
             .scale = read_positive(attrs.scale, 1, "attrs.scale"),
             .sigmoid = attrs.scoring == TW_SCORING_SIGMOID,
             .normalizes = (attrs.flags & TW_ROUTE_UNNORMALIZED) == 0,
             .groups_by_best = (attrs.flags & TW_ROUTE_GROUPS_BY_BEST) != 0};
    read_groups(attrs, rule_);
    plan.attach(rule_);
  }

  void run(const tw_plan& plan, const tw_route_tensors& tensors, const tw_launch* given_launch) const {
    const auto [logits, routes, bias] = Operands(tensors, plan.context->device);
    if (logits.columns() != rule_.experts)
      invalid("logits has shape ", logits.shape_text(), ", but the plan is for E = ", rule_.experts);
    routes.expect_planned(rule_.top_k);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({routes.ids, routes.weights}, {logits, bias});
    if (logits.elements == 0) return;
    RouteCall call{.rule = rule_,
                   .logits = logits.matrix(),
                   .bias = bias ? bias->as_row() : Matrix{},
                   .ids = routes.expert_ids(),
                   .weights = routes.weights.matrix(),
                   .tokens = static_cast<int32_t>(logits.rows())};
    plan.run(call, launch);
  }

 private:
  RouteSpec rule_;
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
