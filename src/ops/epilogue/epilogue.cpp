// tw_epilogue_plan and tw_epilogue_run: all validation, then the plugin.
#include "common/ops/epilogue_alone.h"
#include "ops/epilogue/batches.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

constexpr std::string_view kOperation = "tw_epilogue";

struct Input {
  Input(const tw_epilogue_tensors* given, tw_device device)
      : tensors(read_struct(given, "tensors")), x(read_tensor(tensors.x, "x")), shape(read_shape(x, 1)) {
    expect_flags(tensors.flags, 0, "tensors.flags");
    static_cast<void>(x.float_type());
    x.expect_device(device);
  }

  tw_epilogue_tensors tensors;
  Tensor x;
  OutputShape shape;
};

void plan_epilogue(tw_plan& plan, const tw_epilogue_attrs* attrs, const Input& input) {
  plan_shape(plan, attrs, input.shape);
  if ((plan.planned.epilogue.flags & TW_EPILOGUE_GATED) != 0 && input.shape.n % 2 != 0)
    invalid("x has ", input.shape.n, " columns, but TW_EPILOGUE_GATED needs an even number");
  const EpilogueOperands operands(plan.planned.epilogue, input.tensors, input.shape, plan.context->device);
  plan.planned.x_type = input.x.dtype;
  plan.planned.y_type = operands.y().dtype;
  plan.attach<EpilogueCall>(&Device::plan_epilogue);
}

void run(const tw_plan& plan, const Input& input, const tw_launch* given_launch) {
  const Tensor& x = input.x;
  expect_planned_shape(plan, x, input.shape);
  expect_planned_type(x, plan.planned.x_type);
  const EpilogueOperands operands(plan.planned.epilogue, input.tensors, input.shape, plan.context->device);
  expect_planned_type(operands.y(), plan.planned.y_type);
  const tw_launch launch = plan.read_launch(given_launch);

  EpilogueCall call{x.matrix(), operands.bind(), static_cast<int32_t>(input.shape.batches.value_or(1))};
  expect_addresses({operands.mask()}, {x});
  operands.y().expect_apart_or_same(x);
  if (x.elements == 0) return;
  if (x.data == operands.y().data) x.expect_distinct_elements();  // Else a gate could be another row's up value.
  merge_batches(call.batches, call.epilogue, {&call.x});
  plan.run(call, launch);
}

}  // namespace
}  // namespace tw

tw_status tw_epilogue_plan(const tw_context* context, const tw_epilogue_attrs* attrs,
                           const tw_epilogue_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::make_plan(context, tw::kOperation, plan, error, [&](tw_plan& made) {
    tw::plan_epilogue(made, attrs, tw::Input(tensors, made.context->device));
  });
}

tw_status tw_epilogue_run(const tw_plan* plan, const tw_epilogue_tensors* tensors, const tw_launch* launch,
                          tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_plan& self = tw::read_plan(plan, tw::kOperation);
    tw::run(self, tw::Input(tensors, self.context->device), launch);
  });
}
