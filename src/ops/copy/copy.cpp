// tw_copy_plan and tw_copy_run: all validation, then the plugin.
#include "core/operand_list.h"
#include "core/plan.h"
#include "ops/copy/normal_form.h"

namespace tw {
namespace {

constexpr std::string_view kOperation = "tw_copy";

struct Operands {
  Operands(const tw_copy_tensors& tensors, tw_device device)
      : x(read_tensor(tensors.x, "x")), y(read_tensor(tensors.y, "y")) {
    expect_flags(tensors.flags, 0, "tensors.flags");
    y.expect_shape_of(x);
    expect_size(x.elements, 0, kMaxElements, "the number of elements of x");
    expect_on_device({x, y}, device);
    y.expect_distinct_elements();
    conversion = conversion_between(x, y);
  }

  Tensor x;
  Tensor y;
  Conversion conversion;
};

}  // namespace
}  // namespace tw

tw_status tw_copy_plan(const tw_context* context, const tw_copy_attrs* attrs, const tw_copy_tensors* tensors,
                       tw_plan** plan, tw_error* error) {
  return tw::make_plan(context, tw::kOperation, plan, error, [&](tw_plan& made) {
    tw::expect_flags(tw::read_optional_struct(attrs, "attrs").flags, 0, "attrs.flags");
    const tw::Operands operands(tw::read_struct(tensors, "tensors"), made.context->device);
    made.planned.x_type = operands.x.dtype;
    made.planned.y_type = operands.y.dtype;
    made.attach<tw::CopyCall>(&tw::Device::plan_copy);
  });
}

tw_status tw_copy_run(const tw_plan* plan, const tw_copy_tensors* tensors, const tw_launch* launch, tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_plan& self = tw::read_plan(plan, tw::kOperation);
    const auto [x, y, conversion] = tw::Operands(tw::read_struct(tensors, "tensors"), self.context->device);
    tw::expect_planned_type(x, self.planned.x_type);
    tw::expect_planned_type(y, self.planned.y_type);
    const tw_launch where = self.read_launch(launch);
    tw::expect_addresses({y}, {x});
    if (y.elements == 0) return;
    tw::CopyCall call = tw::normal_form(x, y, 0, conversion);
    call.ndim = std::max(call.ndim, call.transposes ? 3 : 2);
    self.run(call, where);
  });
}
