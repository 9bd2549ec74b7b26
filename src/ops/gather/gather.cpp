// tw_gather_plan and tw_gather_run: all validation, then a strided copy of a tensor's rows, or the plugin's decoding of
// a weight's.
#include "common/ops/gather.h"

#include "core/operation.h"
#include "ops/copy/normal_form.h"
#include "weight/weight.h"

namespace tw {
namespace {

const tw_weight* read_optional_weight(const tw_gather_tensors& t, tw_device device) {
  if ((t.x == nullptr) == (t.weight == nullptr))
    invalid("x and weight are both ", t.x == nullptr ? "NULL" : "set", "; give one of them");
  return t.weight != nullptr ? &read_weight(t.weight, device) : nullptr;
}

struct Operands {
  Operands(const tw_gather_tensors& t, tw_device device)
      : weight(read_optional_weight(t, device)),
        x(weight != nullptr ? weight->bytes() : read_tensor(t.x, "x")),
        indices(read_tensor(t.indices, "indices")),
        y(read_tensor(t.y, "y")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        sources(indices.indices()),
        counter(skipped ? skipped->counter() : Counter{}) {
    expect_flags(t.flags, 0, "tensors.flags");
    if (x.ndim == 0) invalid("x has no dimensions; expected [V, ...]");
    if (indices.ndim != 1) invalid("indices has shape ", indices.shape_text(), "; expected [T]");
    if (weight != nullptr) {
      static_cast<void>(y.float_type());
      y.expect_shape({indices.elements, weight->k()}, "[T, K of the weight]");
    } else {
      conversion = conversion_between(x, y);
      Tensor gathered = x;
      gathered.name = "the rows that are gathered";
      gathered.shape[0] = indices.elements;
      y.expect_shape_of(gathered);
      x.expect_device(device);
    }
    expect_size(y.elements, 0, kMaxElements, "the number of elements of y");
    y.expect_distinct_elements();
    expect_on_device({indices, y, skipped}, device);
  }

  [[nodiscard]] CopyCall copy() const {
    CopyCall call = normal_form(x, y, 1, conversion);
    call.transposes = false;  // Only the plain kernel writes zeros.
    call.dims[call.ndim++] = {indices.elements, x.strides[0], y.strides[0]};
    call.sources = sources;
    call.blocks = x.shape[0];
    call.skipped = counter;
    return call;
  }

  [[nodiscard]] GatherCall decode(const WeightPart& part) const {
    return {.view = part.view(x.data),
            .first_row = part.first_row,
            .all_rows = weight->n(),
            .indices = sources,
            .count = indices.elements,
            .y = y.matrix(),
            .skipped = counter};
  }

  const tw_weight* weight;
  Tensor x;  // Or the weight's bytes.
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
    decoder_ = plan.ask_plugin(GatherSpec{});
  }

  void run(const tw_plan& plan, const tw_gather_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, plan.context->device);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({o.y, o.skipped}, {o.x, o.indices});
    if (o.y.elements == 0) return;
    if (o.weight == nullptr) {
      CopyCall call = o.copy();
      plan.run(call, launch);
      return;
    }
    for (const WeightPart& part : o.weight->parts) {
      GatherCall call = o.decode(part);
      plan.run(call, launch, decoder_.get());
    }
  }

 private:
  std::unique_ptr<Plan> decoder_;  // Any run may bring a weight.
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
