// tw_linear_plan and tw_linear_run: all validation, then the plugin.
#include "core/compute_mode.h"
#include "core/plan.h"
#include "core/size_limits.h"
#include "ops/epilogue/batches.h"
#include "ops/linear/product.h"

namespace tw {
namespace {

constexpr std::string_view kOperation = "tw_linear";

// Batches that share their weight become one tall product, which reads it once.
bool merge_batches(LinearCall& call) {
  return call.dense.batch_bytes == 0 &&
         tw::merge_batches(call.batches, call.epilogue, {&call.x, &call.x_scales.column});
}

void log_choices(const tw_plan& plan) {
  const Log& log = plan.context->log;
  if (!log.enabled(TW_LOG_DEBUG)) return;
  for (int64_t m = 1;; m *= 4) {
    const auto rows = static_cast<int32_t>(std::min<int64_t>(m, plan.max_m));
    log.write(TW_LOG_DEBUG, "linear ", rows, "x", plan.planned.weight.n, "x", plan.planned.weight.k, ": ",
              plan.kernel(rows, 0).name);
    if (rows == plan.max_m) return;
  }
}

void plan_linear(tw_plan& plan, const tw_linear_attrs& attrs, const Product& product) {
  expect_flags(attrs.flags, TW_LINEAR_BATCH_INVARIANT, "attrs.flags");
  expect_enumerator(attrs.family, TW_FAMILY_WMMA, "attrs.family", "TW_FAMILY_*");
  const OutputShape shape = product.shape();
  plan.set_bounds(attrs.max_m, attrs.max_batches, product.input.count(), std::min(kMaxM, kMaxElements / shape.n));
  Planned& planned = plan.planned;
  planned.epilogue = read_epilogue_attrs(attrs.epilogue, shape.n);
  planned.weight = product.layout(planned.epilogue);
  planned.x_type = product.input.x.dtype;
  planned.compute = read_compute(attrs.compute, product.input.x.value_type());
  product.expect_mode(planned.compute);
  const EpilogueOperands operands(planned.epilogue, epilogue_tensors(product.tensors), shape, plan.context->device);
  planned.y_type = operands.y().dtype;

  LinearCall sample = product.call(planned.weight, operands.without_scalars());
  const int32_t batches = std::max(plan.max_batches, 1);
  // One batch does not show that the weight will differ between several.
  const bool may_differ = product.weight.ndim == 3 && sample.batches <= 1;
  if (!may_differ && merge_batches(sample)) plan.merged_batches = batches;
  const LinearSpec spec{.weight = planned.weight,
                        .max_m = plan.max_m * batches,
                        .compute = planned.compute,
                        .family = attrs.family,
                        .batch_invariant = (attrs.flags & TW_LINEAR_BATCH_INVARIANT) != 0,
                        .kernel = attrs.kernel,
                        .batches = batches / plan.merged_batches};
  plan.attach<LinearCall>(&Device::plan_linear, spec);
  log_choices(plan);
}

void expect_planned_weight(const WeightLayout& weight, const WeightLayout& planned) {
  const auto name = [](const WeightLayout& layout) { return layout.dense ? "dense_weight" : "weight"; };
  if (weight.dense != planned.dense) invalid(name(weight), " is set, but the plan is for a ", name(planned));
  if (weight.n != planned.n || weight.k != planned.k) {
    invalid(name(weight), " has shape [", weight.n, ", ", weight.k, "], but the plan is for [", planned.n, ", ",
            planned.k, "]");
  }
  if (weight.dense && weight.param_type != planned.param_type) {
    invalid("dense_weight has type ", name_of(weight.param_type), ", but the plan is for ",
            name_of(planned.param_type));
  }
  if (weight.packed_k > planned.planned_k()) {
    invalid("weight has groups that pad it to ", weight.packed_k, " columns, but the plan has room for ",
            planned.planned_k(), "; plan with this weight");
  }
}

void run(const tw_plan& plan, const tw_linear_tensors* tensors, const tw_launch* given_launch) {
  const Product product(tensors, plan.context->device);
  const Planned& planned = plan.planned;
  const WeightLayout weight = product.layout(planned.epilogue);
  expect_planned_weight(weight, planned.weight);
  plan.expect_bounds(product.input.count());
  expect_planned_type(product.input.x, planned.x_type);
  product.expect_mode(planned.compute);
  const EpilogueOperands operands(planned.epilogue, epilogue_tensors(product.tensors), product.shape(),
                                  plan.context->device);
  expect_planned_type(operands.y(), planned.y_type);
  const tw_launch launch = plan.read_launch(given_launch);

  LinearCall call = product.call(weight, operands.bind());
  const Tensor workspace = plan.workspace(launch);
  product.for_each_tensor([&](const Tensor& input) {
    input.expect_data();
    operands.expect_outputs_apart(input);
    workspace.expect_apart(input);
  });
  operands.expect_all_apart(workspace);
  product.bind(call);
  if (product.input.x.elements == 0) return;

  merge_batches(call);
  plan.run(call, launch);
}

}  // namespace
}  // namespace tw

tw_status tw_linear_plan(const tw_context* context, const tw_linear_attrs* attrs, const tw_linear_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::make_plan(context, tw::kOperation, plan, error, [&](tw_plan& made) {
    const tw_linear_attrs options = tw::read_optional_struct(attrs, "attrs");
    tw::plan_linear(made, options, tw::Product(tensors, made.context->device));
  });
}

tw_status tw_linear_run(const tw_plan* plan, const tw_linear_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::guarded(error, [&] { tw::run(tw::read_plan(plan, tw::kOperation), tensors, launch); });
}
