#include "ops/moe/product.h"

#include "common/weight_types/int8_grid.h"
#include "ops/epilogue/operands.h"

namespace tw {
namespace {

std::string shape_text(const Stack& stack) {
  return text(stack.experts, " x [", stack.layout.n, ", ", stack.layout.k, "]", stack.layout.gated ? " (gated)" : "");
}

ExpertActivation read_activation(const tw_expert_attrs& attrs, const StackOperand& first) {
  constexpr float kSwigluLimit = 7;
  const bool swiglu = attrs.activation == TW_ACTIVATION_CLAMPED_SWIGLU;
  if (!swiglu && !visit_activation(attrs.activation, 0, [](auto /*function*/) {}))
    refuse_enumerator(attrs.activation, "attrs.activation", "TW_ACTIVATION_*");
  if (attrs.activation == TW_ACTIVATION_TANH_CAP)
    unsupported("attrs.activation is TW_ACTIVATION_TANH_CAP, but experts have no cap");
  if (!first.stack.layout.gated && (swiglu || attrs.limit != 0)) {
    invalid(swiglu ? "attrs.activation is TW_ACTIVATION_CLAMPED_SWIGLU" : "attrs.limit is set", ", but ",
            first.bytes.name, " was not made with TW_STACK_GATED");
  }
  return {attrs.activation, read_leaky_slope(attrs.leaky_slope, attrs.activation, "attrs.leaky_slope"),
          read_positive(attrs.limit, swiglu ? kSwigluLimit : INFINITY, "attrs.limit")};
}

}  // namespace

StackOperand::StackOperand(const tw_stack* given, const char* name, const tw_tensor* given_bias, const char* bias_name,
                           tw_device device)
    : stack(read_stack(given, name, device)),
      bytes(byte_range(const_cast<uint8_t*>(stack.data), stack.experts * stack.stride, name)),
      bias(read_optional_tensor(given_bias, bias_name)) {
  expect_floats(bias, {stack.experts, stack.layout.n}, "[E, N]");
  if (bias) bias->expect_device(device);
}

std::string StackOperand::shape_text() const { return tw::shape_text(stack); }

void StackOperand::expect_mode(ComputeType compute) const {
  if (compute == ComputeType::kFp8)
    unsupported("attrs.compute asks for FP8 activations, which experts lack; use mode a16");
  if (compute != ComputeType::kInt8) return;
  if (stack.layout.type != WeightType::kInt4)
    unsupported(bytes.name, " has type ", type_text(stack.layout),
                ", but only int4 experts have mode a8; use mode a16");
  expect_size(stack.layout.k, 1, kMaxInt8K, "K in mode a8");
}

void StackOperand::expect_fit(const Stack& planned) const {
  const auto shape = [](const Stack& of) { return std::tie(of.experts, of.layout.n, of.layout.k, of.layout.gated); };
  if (shape(stack) != shape(planned))
    invalid(bytes.name, " has shape ", shape_text(), ", but the plan is for ", tw::shape_text(planned));
  if (stack.layout.type != planned.layout.type)
    invalid(bytes.name, " has type ", type_text(stack.layout), ", but the plan is for ", type_text(planned.layout));
  if (stack.layout.packed_k > planned.layout.planned_k()) {
    invalid(bytes.name, " has groups that pad it to ", stack.layout.packed_k, " columns, but the plan has room for ",
            planned.layout.planned_k(), "; plan with this stack");
  }
}

PlannedExperts::PlannedExperts(tw_plan& plan, const tw_expert_attrs* given, const StackOperand& first, const Tensor& x,
                               const Tensor& y, int64_t most_rows)
    : first_(first.stack), x_type_(x.dtype), y_type_(y.dtype) {
  const tw_expert_attrs attrs = read_optional_struct(given, "attrs");
  expect_flags(attrs.flags, TW_EXPERT_BATCH_INVARIANT, "attrs.flags");
  expect_enumerator(attrs.family, TW_FAMILY_WMMA, "attrs.family", "TW_FAMILY_*");
  plan.set_bounds(attrs.max_m, 0, {std::nullopt, x.rows()}, most_rows);
  activation = read_activation(attrs, first);
  options = {.experts = first.stack.experts,
             .max_m = plan.max_m,
             .compute = read_compute(attrs.compute, {compute_of(x.float_type())}).type,
             .family = attrs.family,
             .batch_invariant = (attrs.flags & TW_EXPERT_BATCH_INVARIANT) != 0};
  first.expect_mode(options.compute);
}

void PlannedExperts::expect_fit(const tw_plan& plan, const StackOperand& first, const Tensor& x,
                                const Tensor& y) const {
  first.expect_fit(first_);
  plan.expect_bounds({std::nullopt, x.rows()});
  expect_planned_type(x, x_type_);
  expect_planned_type(y, y_type_);
}

}  // namespace tw
