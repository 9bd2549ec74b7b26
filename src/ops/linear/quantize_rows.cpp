// tw_quantize_rows_plan and tw_quantize_rows_run: all validation, then the plugin.
#include "core/operation.h"
#include "core/size_limits.h"
#include "ops/linear/input_rows.h"

namespace tw {
namespace {

struct Operands {
  Operands(const tw_quantize_rows_tensors& tensors, tw_device device)
      : input(tensors.x, tensors.x_scales, tensors.smoothing, device),
        y(read_tensor(tensors.y, "y")),
        y_scales(read_tensor(tensors.y_scales, "y_scales")) {
    expect_flags(tensors.flags, 0, "tensors.flags");
    const auto [batches, m] = input.count();
    static_cast<void>(input.x.float_type());
    expect_size(input.x.columns(), 1, kMaxK, "K of x");
    if (!y.is(TW_TYPE_INT, 8) && !y.is(TW_TYPE_FLOAT8_E4M3, 8)) y.refuse_type("int8 or float8_e4m3fn");
    mode = {compute_of(y.value_type()), y.value_type() == ValueType::kFp8 && y_scales.ndim == y.ndim};
    input.expect_mode(mode);
    y.expect_shape(batches, {m, input.x.columns()}, "[M, K]");
    if (!y_scales.is(TW_TYPE_FLOAT, 32)) y_scales.refuse_type("float32");
    if (mode.scales_blocks) {
      y_scales.expect_shape(batches, {m, input.blocks()}, "[M, K/128]");
    } else {
      y_scales.expect_shape(batches, {m}, "[M]");
    }
    for (const Tensor* output : {&y, &y_scales}) {
      output->expect_device(device);
      output->expect_distinct_elements();
    }
  }

  [[nodiscard]] QuantizeRowsCall bind() const {
    y.expect_data();
    y_scales.expect_data();
    y.expect_apart(y_scales);
    input.for_each_tensor([&](const Tensor& tensor) {
      tensor.expect_data();
      y.expect_apart(tensor);
      y_scales.expect_apart(tensor);
    });
    return {.x = input.x.matrix(),
            .x_scales = input.scales(mode, true),
            .smoothing = input.smoothing(),
            .y = y.matrix(),
            .y_scales = {.column = mode.scales_blocks ? y_scales.matrix() : y_scales.as_column(),
                         .by_blocks = mode.scales_blocks},
            .batches = static_cast<int32_t>(input.count().batches.value_or(1)),
            .rows = static_cast<int32_t>(y.rows()),
            .columns = static_cast<int32_t>(y.columns())};
  }

  InputRows input;
  Tensor y;
  Tensor y_scales;
  ComputeMode mode;
};

class QuantizeRows {
 public:
  static constexpr std::string_view kName = "tw_quantize_rows";

  QuantizeRows(tw_plan& plan, const tw_quantize_rows_attrs* attrs, const tw_quantize_rows_tensors& tensors) {
    const tw_quantize_rows_attrs options = read_optional_struct(attrs, "attrs");
    expect_flags(options.flags, 0, "attrs.flags");
    const Operands operands(tensors, plan.context->device);
    plan.set_bounds(options.max_m, options.max_batches, operands.input.count(), kMaxM);
    plan.attach(QuantizeRowsSpec{});
  }

  static void run(const tw_plan& plan, const tw_quantize_rows_tensors& tensors, const tw_launch* given_launch) {
    const Operands operands(tensors, plan.context->device);
    plan.expect_bounds(operands.input.count());
    const tw_launch launch = plan.read_launch(given_launch);
    QuantizeRowsCall call = operands.bind();
    if (operands.y.elements != 0) plan.run(call, launch);
  }
};

}  // namespace
}  // namespace tw

tw_status tw_quantize_rows_plan(const tw_context* context, const tw_quantize_rows_attrs* attrs,
                                const tw_quantize_rows_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::QuantizeRows>(context, attrs, tensors, plan, error);
}

tw_status tw_quantize_rows_run(const tw_plan* plan, const tw_quantize_rows_tensors* tensors, const tw_launch* launch,
                               tw_error* error) {
  return tw::run_operation<tw::QuantizeRows>(plan, tensors, launch, error);
}
