// tw_gather_plan and tw_gather_run: all validation, then a strided copy.
#include "core/operation.h"
#include "ops/copy/normal_form.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_gather_tensors& t, tw_device device)
      : x(read_tensor(t.x, "x")),
        indices(read_tensor(t.indices, "indices")),
        y(read_tensor(t.y, "y")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        sources(indices.indices()),
        counter(skipped ? skipped->counter() : Counter{}),
        conversion(conversion_between(x, y)) {
    expect_flags(t.flags, 0, "tensors.flags");
    if (x.ndim == 0) invalid("x has no dimensions; expected [V, ...]");
    if (indices.ndim != 1) invalid("indices has shape ", indices.shape_text(), "; expected [T]");
    Tensor gathered = x;
    gathered.name = "the rows that are gathered";
    gathered.shape[0] = indices.elements;
    y.expect_shape_of(gathered);
    expect_size(y.elements, 0, kMaxElements, "the number of elements of y");
    y.expect_distinct_elements();
    expect_on_device({x, indices, y, skipped}, device);
  }

  [[nodiscard]] std::optional<CopyCall> bind() const {
    expect_addresses({y, skipped}, {x, indices});
    if (y.elements == 0) return std::nullopt;
    CopyCall call = normal_form(x, y, 1, conversion);
    call.transposes = false;  // Only the plain kernel writes zeros.
    call.dims[call.ndim++] = {indices.elements, x.strides[0], y.strides[0]};
    call.sources = sources;
    call.blocks = x.shape[0];
    call.skipped = counter;
    return call;
  }

  Tensor x;
  Tensor indices;
  Tensor y;
  std::optional<Tensor> skipped;
  Indices sources;
  Counter counter;
  Conversion conversion;
};

class Gather {
 public:
  static constexpr std::string_view kName = "tw_gather";

  Gather(tw_plan& plan, const tw_gather_attrs* attrs, const tw_gather_tensors& tensors) {
    expect_flags(read_optional_struct(attrs, "attrs").flags, 0, "attrs.flags");
    static_cast<void>(Operands(tensors, plan.context->device));
    plan.attach(CopySpec{});
  }

  static void run(const tw_plan& plan, const tw_gather_tensors& tensors, const tw_launch* given_launch) {
    const Operands operands(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind()) plan.run(*call, launch);
  }
};

}  // namespace
}  // namespace tw

tw_status tw_gather_plan(const tw_context* context, const tw_gather_attrs* attrs, const tw_gather_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Gather>(context, attrs, tensors, plan, error);
}

tw_status tw_gather_run(const tw_plan* plan, const tw_gather_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_operation<tw::Gather>(plan, tensors, launch, error);
}
