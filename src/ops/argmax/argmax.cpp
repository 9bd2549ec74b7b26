// tw_argmax_plan and tw_argmax_run: all validation, then the plugin.
#include "common/ops/argmax.h"
#include "core/operation.h"
#include "ops/epilogue/shape.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_argmax_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")), indices(read_tensor(t.indices, "indices")), columns(indices.indices()) {
    expect_flags(t.flags, 0, "tensors.flags");
    static_cast<void>(x.float_type());
    if (x.ndim != 2) invalid("x has shape ", x.shape_text(), "; expected [M, N]");
    indices.expect_shape({read_shape(x, 1).m}, "[M]");
    indices.expect_distinct_elements();
    expect_on_device({x, indices}, device);
  }

  [[nodiscard]] std::optional<ArgmaxCall> bind() const {
    expect_addresses({indices}, {x});
    if (indices.elements == 0) return std::nullopt;
    return ArgmaxCall{x.matrix(), columns, static_cast<int32_t>(x.rows()), static_cast<int32_t>(x.columns())};
  }

  Tensor x;
  Tensor indices;
  Indices columns;
};

class Argmax {
 public:
  static constexpr std::string_view kName = "tw_argmax";

  Argmax(tw_plan& plan, const tw_argmax_attrs* attrs, const tw_argmax_tensors& tensors) {
    expect_flags(read_optional_struct(attrs, "attrs").flags, 0, "attrs.flags");
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(ArgmaxSpec{});
  }

  static void run(const tw_plan& plan, const tw_argmax_tensors& tensors, const tw_launch* given_launch) {
    const Operands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind()) plan.run(*call, launch);
  }
};

}  // namespace
}  // namespace tw

tw_status tw_argmax_plan(const tw_context* context, const tw_argmax_attrs* attrs, const tw_argmax_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Argmax>(context, attrs, tensors, plan, error);
}

tw_status tw_argmax_run(const tw_plan* plan, const tw_argmax_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_operation<tw::Argmax>(plan, tensors, launch, error);
}
