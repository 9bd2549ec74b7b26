// tw_epilogue_plan and tw_epilogue_run: all validation, then the plugin.
#include "common/ops/epilogue_alone.h"
#include "ops/epilogue/batches.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

Tensor read_x(const tw_epilogue_tensors& tensors, tw_device device) {
  expect_flags(tensors.flags, 0, "tensors.flags");
  const Tensor x = read_tensor(tensors.x, "x");
  static_cast<void>(x.float_type());
  x.expect_device(device);
  return x;
}

class EpilogueAlone {
 public:
  static constexpr std::string_view kName = "tw_epilogue";

  EpilogueAlone(tw_plan& plan, const tw_epilogue_attrs* attrs, const tw_epilogue_tensors& tensors)
      : planned_(plan, attrs, read_shape(read_tensor(tensors.x, "x"), 1)) {
    const Tensor x = read_x(tensors, plan.context->device);
    if ((planned_.attrs.flags & TW_EPILOGUE_GATED) != 0 && planned_.n % 2 != 0)
      invalid("x has ", planned_.n, " columns, but TW_EPILOGUE_GATED needs an even number");
    const EpilogueOperands operands(planned_.attrs, tensors, read_shape(x, 1), plan.context->device);
    x_type_ = x.dtype;
    y_type_ = operands.y().dtype;
    plan.attach(EpilogueSpec{});
  }

  void run(const tw_plan& plan, const tw_epilogue_tensors& tensors, const tw_launch* given_launch) const {
    const Tensor x = read_x(tensors, plan.context->device);
    const OutputShape shape = read_shape(x, 1);
    planned_.expect_shape(x, shape);
    expect_planned_type(x, x_type_);
    const EpilogueOperands operands(planned_.attrs, tensors, shape, plan.context->device);
    expect_planned_type(operands.y(), y_type_);
    const tw_launch launch = plan.read_launch(given_launch);

    EpilogueCall call{x.matrix(), operands.bind(), static_cast<int32_t>(shape.batches.value_or(1))};
    expect_addresses({operands.mask()}, {x});
    operands.y().expect_apart_or_same(x);
    if (x.elements == 0) return;
    if (x.data == operands.y().data) x.expect_distinct_elements();  // Else a gate could be another row's up value.
    merge_batches(call.batches, call.epilogue, {&call.x});
    plan.run(call, launch);
  }

 private:
  PlannedEpilogue planned_;
  tw_dtype x_type_{};
  tw_dtype y_type_{};
};

}  // namespace
}  // namespace tw

tw_status tw_epilogue_plan(const tw_context* context, const tw_epilogue_attrs* attrs,
                           const tw_epilogue_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::EpilogueAlone>(context, attrs, tensors, plan, error);
}

tw_status tw_epilogue_run(const tw_plan* plan, const tw_epilogue_tensors* tensors, const tw_launch* launch,
                          tw_error* error) {
  return tw::run_operation<tw::EpilogueAlone>(plan, tensors, launch, error);
}
