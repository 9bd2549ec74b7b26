// tw_linear_plan and tw_linear_run: all validation, then the plugin.
#include "compute_mode.h"
#include "linear/epilogue_operands.h"
#include "plan.h"
#include "size_limits.h"
#include "weight/weight.h"

namespace tw {
namespace {

// The operands of the product, checked but for their addresses.
struct Product {
  tw_linear_tensors tensors;
  const tw_weight& weight;
  Tensor x;

  Product(const tw_linear_tensors* given, const Context& context)
      : tensors(read_struct(given, "tensors")),
        weight(read_handle(tensors.weight, "weight")),
        x(read_tensor(tensors.x, "x")) {
    expect_flags(tensors.flags, 0, "tensors.flags");
    if (!same_device(weight.context->device, context.device)) {
      invalid("weight is on the device ", device_text(weight.context->device), "; expected ",
              device_text(context.device));
    }
    if (x.ndim != 2) invalid("x has shape ", x.shape_text(), "; expected two dimensions, [M, K]");
    x.expect_shape({m(), weight.layout.k}, "[M, K of the weight]");
    x.expect_device(context.device);
  }

  [[nodiscard]] int64_t m() const { return x.shape[0]; }
};

void expect_gating(const tw_epilogue_attrs& epilogue, const WeightLayout& weight) {
  if (((epilogue.flags & TW_EPILOGUE_GATED) != 0) == weight.gated) return;
  if (weight.gated) invalid("weight was made with TW_WEIGHT_GATED, so epilogue.flags needs TW_EPILOGUE_GATED");
  invalid("epilogue.flags has TW_EPILOGUE_GATED, which needs a weight made with TW_WEIGHT_GATED");
}

void expect_rows(int64_t m, int64_t max_m) {
  if (m > max_m) invalid("x has ", m, " rows, but the plan's max_m is ", max_m, "; plan with a larger attrs.max_m");
}

void log_choices(const tw_plan& plan) {
  const Log& log = plan.context->log;
  if (!log.enabled(TW_LOG_DEBUG)) return;
  for (int64_t m = 1;; m *= 4) {
    const auto rows = static_cast<int32_t>(std::min<int64_t>(m, plan.max_m));
    log.write(TW_LOG_DEBUG, "linear ", rows, "x", plan.weight.n, "x", plan.weight.k, ": ", plan.kernel(rows, 0).name);
    if (rows == plan.max_m) return;
  }
}

std::unique_ptr<tw_plan> make_plan(const tw_context& context, const tw_linear_attrs& attrs, const Product& product) {
  const WeightLayout& weight = product.weight.layout;
  expect_flags(attrs.flags, TW_LINEAR_BATCH_INVARIANT, "attrs.flags");
  expect_enumerator(attrs.family, TW_FAMILY_WMMA, "attrs.family", "TW_FAMILY_*");
  const int64_t max_m = attrs.max_m != 0 ? attrs.max_m : product.m();
  expect_size(max_m, 0, std::min(kMaxM, kMaxElements / weight.n), attrs.max_m != 0 ? "attrs.max_m" : "x.shape[0]");
  expect_rows(product.m(), max_m);

  auto plan = std::make_unique<tw_plan>();
  plan->context = context.shared;
  plan->max_m = static_cast<int32_t>(max_m);
  plan->weight = weight;
  plan->epilogue = read_epilogue_attrs(attrs.epilogue, weight.n);
  expect_gating(plan->epilogue, weight);
  plan->x_type = product.x.float_type();
  plan->y_type =
      EpilogueOperands(plan->epilogue, product.tensors, product.m(), weight.n, context.shared->device).output_type();

  const LinearSpec spec{.weight = weight,
                        .max_m = plan->max_m,
                        .compute = read_compute(attrs.compute, plan->x_type),
                        .family = attrs.family,
                        .batch_invariant = (attrs.flags & TW_LINEAR_BATCH_INVARIANT) != 0,
                        .kernel = attrs.kernel};
  LinearPlan* linear = nullptr;
  checked([&](tw_error* error) { return context.shared->backend->plan_linear(spec, &linear, error); });
  plan->linear.reset(linear);
  log_choices(*plan);
  return plan;
}

void expect_planned_weight(const tw_plan& plan, const WeightLayout& weight) {
  if (weight.n != plan.weight.n || weight.k != plan.weight.k) {
    invalid("weight has shape [", weight.n, ", ", weight.k, "], but the plan is for [", plan.weight.n, ", ",
            plan.weight.k, "]");
  }
  expect_gating(plan.epilogue, weight);
  if (weight.packed_k > plan.weight.planned_k()) {
    invalid("weight has uneven groups that pad it to ", weight.packed_k, " columns, but the plan has room for ",
            plan.weight.planned_k(), "; plan with this weight");
  }
}

void expect_planned_type(FloatType type, FloatType planned, const char* name) {
  if (type != planned) invalid(name, " has type ", name_of(type), ", but the plan is for ", name_of(planned));
}

void run(const tw_plan& plan, const tw_linear_tensors* tensors, const tw_launch* given_launch) {
  const Product product(tensors, *plan.context);
  const tw_weight& weight = product.weight;
  expect_planned_weight(plan, weight.layout);
  expect_rows(product.m(), plan.max_m);
  expect_planned_type(product.x.float_type(), plan.x_type, "x");
  const EpilogueOperands operands(plan.epilogue, product.tensors, product.m(), weight.layout.n, plan.context->device);
  expect_planned_type(operands.output_type(), plan.y_type, "y");
  const tw_launch launch = plan.read_launch(given_launch);

  product.x.expect_data();
  const Epilogue epilogue = operands.bind();
  const Tensor workspace = byte_range(launch.workspace, plan.workspace_size(), "launch.workspace");
  for (const Tensor& input : {product.x, byte_range(weight.packed, weight.layout.bytes(), "weight")}) {
    operands.expect_outputs_apart(input);
    workspace.expect_apart(input);
  }
  operands.expect_all_apart(workspace);
  if (product.m() == 0) return;

  const LinearCall call{
      .x = product.x.matrix(),
      .weight = weight.layout,
      .packed = weight.packed,
      .epilogue = epilogue,
      .workspace = workspace.data + (-reinterpret_cast<uintptr_t>(workspace.data) & (kWorkspaceAlignment - 1)),
      .stream = launch.stream,
      .overlap = (launch.flags & TW_LAUNCH_OVERLAP) != 0};
  checked([&](tw_error* error) { return plan.linear->run(call, error); });
}

}  // namespace
}  // namespace tw

tw_status tw_linear_plan(const tw_context* context, const tw_linear_attrs* attrs, const tw_linear_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_context& owner = tw::read_handle(context, "context");
    tw_plan*& result = tw::required(plan, "plan");
    const tw_linear_attrs options = tw::read_optional_struct(attrs, "attrs");
    result = tw::make_plan(owner, options, tw::Product(tensors, *owner.shared)).release();
  });
}

tw_status tw_linear_run(const tw_plan* plan, const tw_linear_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::guarded(error, [&] { tw::run(tw::read_handle(plan, "plan"), tensors, launch); });
}
