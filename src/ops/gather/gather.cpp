// tw_gather_plan and tw_gather_run: all validation, then a strided copy.
#include "core/operation.h"
#include "ops/copy/normal_form.h"

namespace tw {
namespace {

struct Operands {
  static constexpr std::string_view kOperation = "tw_gather";
  static constexpr auto kPlan = &Device::plan_copy;

  static void read_attrs(const tw_gather_attrs& attrs, Planned& /*planned*/) {
    expect_flags(attrs.flags, 0, "attrs.flags");
  }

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

  [[nodiscard]] std::optional<CopyCall> bind(const Planned& /*planned*/) const {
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

}  // namespace
}  // namespace tw

tw_status tw_gather_plan(const tw_context* context, const tw_gather_attrs* attrs, const tw_gather_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_plainly<tw::Operands>(context, attrs, tensors, plan, error);
}

tw_status tw_gather_run(const tw_plan* plan, const tw_gather_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_plainly<tw::Operands>(plan, tensors, launch, error);
}
