// tw_delta_rule_plan and tw_delta_rule_run: all validation, then the plugin.
#include "common/ops/delta_rule.h"

#include "ops/moe/operands.h"
#include "ops/recurrent/sequence_operands.h"

namespace tw {
namespace {

constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kMaxValueSize = 4096;

std::string shape_text(const DeltaShape& shape) {
  return text("G = ", shape.key_heads, ", H = ", shape.heads, ", K = ", shape.key_size, " and V = ", shape.value_size);
}

struct Operands {
  Operands(const tw_delta_rule_tensors& t, tw_device device)
      : query(read_tensor(t.query, "query")),
        key(read_tensor(t.key, "key")),
        value(read_tensor(t.value, "value")),
        a(read_tensor(t.a, "a")),
        b(read_tensor(t.b, "b")),
        y(read_tensor(t.y, "y")),
        a_log(read_optional_tensor(t.a_log, "a_log")),
        dt_bias(read_optional_tensor(t.dt_bias, "dt_bias")),
        batch(t, device),
        shape(read_shape()) {
    expect_float_types({query, a, b, y, a_log, dt_bias});
    for_each_operand({key, value}, [&](const Tensor& tensor) { tensor.expect_type(query.dtype, "query has"); });
    key.expect_shape_of(query);
    value.expect_shape({tokens(), shape.heads, shape.value_size}, "[T, H, V]");
    y.expect_shape_of(value);
    y.expect_distinct_elements();
    for_each_operand({a, b}, [&](const Tensor& gate) { gate.expect_shape({tokens(), shape.heads}, "[T, H]"); });
    for_each_operand({a_log, dt_bias}, [&](const Tensor& vector) { vector.expect_shape({shape.heads}, "[H]"); });
    if (dt_bias && !a_log) invalid("dt_bias is given, but without a_log, a is ln(alpha) itself");
    const Tensor& states = batch.states;
    if (!states.is(TW_TYPE_FLOAT, 32)) states.refuse_type("float32");
    states.expect_shape({states.shape[0], shape.heads, shape.key_size, shape.value_size}, "[slots, H, K, V]");
    expect_on_device({query, key, value, a, b, y, a_log, dt_bias}, device);
  }

  [[nodiscard]] int64_t tokens() const { return query.shape[0]; }

  [[nodiscard]] DeltaShape read_shape() const {
    if (query.ndim != 3) invalid("query has shape ", query.shape_text(), "; expected [T, G, K]");
    expect_size(tokens(), 0, kMaxM, "T of query");
    expect_size(query.shape[1], 1, kMaxHeads, "G of query");
    expect_size(query.shape[2], 1, kMaxDeltaKeySize, "K of query");
    if (value.ndim != 3 || value.shape[1] % query.shape[1] != 0) {
      invalid("value has shape ", value.shape_text(), "; expected [T, H, V], with H a multiple of the query's ",
              query.shape[1], " heads");
    }
    expect_size(value.shape[1], 1, kMaxHeads, "H of value");
    expect_size(value.shape[2], 1, kMaxValueSize, "V of value");
    return {static_cast<int32_t>(query.shape[1]), static_cast<int32_t>(value.shape[1]),
            static_cast<int32_t>(query.shape[2]), static_cast<int32_t>(value.shape[2])};
  }

  [[nodiscard]] std::optional<DeltaRuleCall> bind(float scale, const Tensor& workspace) const {
    batch.check_addresses(y, workspace, {query, key, value, a, b, a_log, dt_bias});
    if (tokens() == 0 || batch.slots.elements == 0) return std::nullopt;
    return DeltaRuleCall{.shape = shape,
                         .query = query.by_heads(),
                         .key = key.by_heads(),
                         .value = value.by_heads(),
                         .y = y.by_heads(),
                         .a = a.matrix(),
                         .b = b.matrix(),
                         .a_log = a_log ? a_log->as_row() : Matrix{},
                         .dt_bias = dt_bias ? dt_bias->as_row() : Matrix{},
                         .states = batch.pool(),
                         .sequences = batch.sequences(tokens()),
                         .scale = scale};
  }

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor a;
  Tensor b;
  Tensor y;
  std::optional<Tensor> a_log;
  std::optional<Tensor> dt_bias;
  SequenceOperands batch;
  DeltaShape shape;
};

class DeltaRule {
 public:
  static constexpr std::string_view kName = "tw_delta_rule";

  DeltaRule(tw_plan& plan, const tw_delta_rule_attrs* given, const tw_delta_rule_tensors& tensors) {
    const tw_delta_rule_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, TW_DELTA_RULE_BATCH_INVARIANT, "attrs.flags");
    const Operands operands(tensors, plan.context->device);
    shape_ = operands.shape;
    type_ = operands.query.dtype;
    scale_ = read_positive(attrs.scale, 1 / std::sqrt(static_cast<float>(shape_.key_size)), "attrs.scale");
    plan.set_row_bound(attrs.max_m, operands.query);
    plan.attach(DeltaRuleSpec{shape_, plan.max_m, operands.query.float_type(),
                              (attrs.flags & TW_DELTA_RULE_BATCH_INVARIANT) != 0});
  }

  void run(const tw_plan& plan, const tw_delta_rule_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, plan.context->device);
    if (operands.shape != shape_)
      invalid("query and value have ", shape_text(operands.shape), ", but the plan is for ", shape_text(shape_));
    expect_planned_type(operands.query, type_);
    plan.expect_row_bound(operands.query);
    const tw_launch launch = plan.read_launch(given_launch);
    if (auto call = operands.bind(scale_, plan.workspace(launch))) plan.run(*call, launch);
  }

 private:
  DeltaShape shape_;
  tw_dtype type_;
  float scale_;
};

}  // namespace
}  // namespace tw

tw_status tw_delta_rule_plan(const tw_context* context, const tw_delta_rule_attrs* attrs,
                             const tw_delta_rule_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::DeltaRule>(context, attrs, tensors, plan, error);
}

tw_status tw_delta_rule_run(const tw_plan* plan, const tw_delta_rule_tensors* tensors, const tw_launch* launch,
                            tw_error* error) {
  return tw::run_operation<tw::DeltaRule>(plan, tensors, launch, error);
}
