// tw_copy_plan and tw_copy_run: all validation, then the plugin.
#include "core/operation.h"
#include "ops/copy/normal_form.h"

namespace tw {
namespace {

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

class Copy {
 public:
  static constexpr std::string_view kName = "tw_copy";

  Copy(tw_plan& plan, const tw_copy_attrs* attrs, const tw_copy_tensors& tensors) {
    expect_flags(read_optional_struct(attrs, "attrs").flags, 0, "attrs.flags");
    const Operands operands(tensors, plan.context->device);
    x_type_ = operands.x.dtype;
    y_type_ = operands.y.dtype;
    plan.attach(CopySpec{});
  }

  void run(const tw_plan& plan, const tw_copy_tensors& tensors, const tw_launch* given_launch) const {
    const auto [x, y, conversion] = Operands(tensors, plan.context->device);
    expect_planned_type(x, x_type_);
    expect_planned_type(y, y_type_);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({y}, {x});
    if (y.elements == 0) return;
    CopyCall call = normal_form(x, y, 0, conversion);
    call.ndim = std::max(call.ndim, call.transposes ? 3 : 2);
    plan.run(call, launch);
  }

 private:
  tw_dtype x_type_{};
  tw_dtype y_type_{};
};

}  // namespace
}  // namespace tw

tw_status tw_copy_plan(const tw_context* context, const tw_copy_attrs* attrs, const tw_copy_tensors* tensors,
                       tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Copy>(context, attrs, tensors, plan, error);
}

tw_status tw_copy_run(const tw_plan* plan, const tw_copy_tensors* tensors, const tw_launch* launch, tw_error* error) {
  return tw::run_operation<tw::Copy>(plan, tensors, launch, error);
}
