// tw_sample_plan and tw_sample_run: all validation, then the plugin.
#include "common/ops/sample.h"

#include "core/operation.h"

namespace tw {
namespace {

using Setting = std::optional<Tensor>;

bool is_read_now(const Tensor& setting) { return setting.ndim == 0 && setting.is_read_by_host(); }

FloatSetting bind_floats(const Setting& setting, float by_default, bool (*is_in_range)(float), const char* range) {
  if (!setting) return {by_default};
  const auto* data = reinterpret_cast<const float*>(setting->data);
  if (!is_read_now(*setting)) return {0, data, setting->strides[0]};
  if (!is_in_range(*data)) invalid(setting->name, " is ", *data, "; expected ", range);
  return {*data};
}

// A uint64 is read as the int64 with its bits.
Indices any_integers(const Tensor& tensor, int64_t stride) { return {tensor.data, stride, tensor.element_size() == 8}; }

IntegerSetting bind_integers(const Setting& setting) {
  if (!setting) return {};
  const Indices rows = any_integers(*setting, setting->strides[0]);
  return is_read_now(*setting) ? IntegerSetting{rows.at(0)} : IntegerSetting{0, rows};
}

IndexRows bind_rows(const std::optional<Tensor>& tensor) {
  if (!tensor) return {};
  return {any_integers(*tensor, tensor->strides[1]), tensor->strides[0] * tensor->element_size()};
}

struct Operands {
  Operands(const tw_sample_tensors& t, tw_device device)
      : logits(read_tensor(t.logits, "logits")),
        tokens(read_tensor(t.tokens, "tokens")),
        temperature(read_optional_tensor(t.temperature, "temperature")),
        top_k(read_optional_tensor(t.top_k, "top_k")),
        top_p(read_optional_tensor(t.top_p, "top_p")),
        min_p(read_optional_tensor(t.min_p, "min_p")),
        penalty(read_optional_tensor(t.repetition_penalty, "repetition_penalty")),
        history(read_optional_tensor(t.history, "history")),
        allowed(read_optional_tensor(t.allowed, "allowed")),
        seed(read_optional_tensor(t.seed, "seed")),
        offset(read_optional_tensor(t.offset, "offset")),
        log_probabilities(read_optional_tensor(t.log_probabilities, "log_probabilities")),
        skipped(read_optional_tensor(t.skipped, "skipped")) {
    expect_flags(t.flags, 0, "tensors.flags");
    static_cast<void>(logits.float_type());
    if (logits.ndim != 2) invalid("logits has shape ", logits.shape_text(), "; expected [M, V]");
    expect_size(logits.rows(), 0, kMaxM, "M of logits");
    expect_size(logits.columns(), 1, kMaxVocabulary, "V of logits");
    check_types();
    check_shapes(device);
    expect_on_device({logits, tokens, history, allowed, log_probabilities, skipped}, device);
  }

  void check_types() const {
    for_each_operand({tokens, top_k, history}, [](const Tensor& tensor) { static_cast<void>(tensor.indices()); });
    for_each_operand({temperature, top_p, min_p, penalty, log_probabilities}, [](const Tensor& tensor) {
      if (!tensor.is(TW_TYPE_FLOAT, 32)) tensor.refuse_type("float32");
    });
    for_each_operand({seed, offset}, [](const Tensor& tensor) {
      if (!tensor.is(TW_TYPE_INT, 32) && !tensor.is(TW_TYPE_INT, 64) && !tensor.is(TW_TYPE_UINT, 64))
        tensor.refuse_type("int32, int64 or uint64");
    });
    if (allowed && (!allowed->is_integer() || allowed->element_size() != 4)) allowed->refuse_type("int32 or uint32");
    if (skipped) static_cast<void>(skipped->counter());
  }

  void check_shapes(tw_device device) const {
    const int64_t m = logits.rows();
    for_each_operand({tokens, log_probabilities}, [&](const Tensor& output) {
      output.expect_shape({m}, "[M]");
      output.expect_distinct_elements();
    });
    for_each_operand({temperature, top_k, top_p, min_p, penalty, seed, offset}, [&](const Tensor& setting) {
      if (setting.ndim != 0) setting.expect_shape({m}, "no dimensions, or [M]");
      if (setting.ndim != 0 || !setting.on_host()) setting.expect_device(device);
    });
    if (allowed) allowed->expect_shape({m, ceil_div<int64_t>(logits.columns(), kMaskWordBits)}, "[M, V / 32]");
    if (penalty && !history) invalid("history is NULL, but repetition_penalty needs the tokens to penalize");
    if (!history) return;
    if (!penalty) invalid("history is given, but there is no repetition_penalty to apply to it");
    history->expect_shape({m, history->shape[1]}, "[M, H]");
    expect_size(history->columns(), 0, kMaxM, "H of history");
  }

  [[nodiscard]] SampleCall bind(const Tensor& workspace) const {
    expect_addresses({tokens, log_probabilities, skipped, workspace},
                     {logits, temperature, top_k, top_p, min_p, penalty, history, allowed, seed, offset});
    const SampleCall call{.logits = logits.matrix(),
                          .rows = static_cast<int32_t>(logits.rows()),
                          .vocabulary = static_cast<int32_t>(logits.columns()),
                          .temperature = bind_floats(temperature, 1, is_temperature, "a finite number, 0 or more"),
                          .top_k = bind_integers(top_k),
                          .top_p = bind_floats(top_p, 1, is_probability, "0 to 1"),
                          .min_p = bind_floats(min_p, 0, is_probability, "0 to 1"),
                          .penalty = bind_floats(penalty, 1, is_penalty, "a finite number above 0"),
                          .seed = bind_integers(seed),
                          .offset = bind_integers(offset),
                          .shares_seed = seed && seed->ndim == 0,
                          .history = bind_rows(history),
                          .history_length = history ? static_cast<int32_t>(history->columns()) : 0,
                          .allowed = bind_rows(allowed),
                          .tokens = tokens.indices(),
                          .log_probabilities = log_probabilities ? log_probabilities->as_column() : Matrix{},
                          .skipped = skipped ? skipped->counter() : Counter{}};
    if (!seed && !call.is_all_greedy()) invalid("seed is NULL, but only a temperature of 0 in host memory needs none");
    return call;
  }

  Tensor logits;
  Tensor tokens;
  Setting temperature;
  Setting top_k;
  Setting top_p;
  Setting min_p;
  Setting penalty;
  std::optional<Tensor> history;
  std::optional<Tensor> allowed;
  Setting seed;
  Setting offset;
  std::optional<Tensor> log_probabilities;
  std::optional<Tensor> skipped;
};

class Sample {
 public:
  static constexpr std::string_view kName = "tw_sample";

  Sample(tw_plan& plan, const tw_sample_attrs* given, const tw_sample_tensors& tensors) {
    const tw_sample_attrs attrs = read_optional_struct(given, "attrs");
    expect_flags(attrs.flags, 0, "attrs.flags");
    const Tensor logits = Operands(tensors, plan.context->device).logits;
    vocabulary_ = static_cast<int32_t>(logits.columns());
    plan.set_row_bound(attrs.max_m, logits);
    plan.attach(SampleSpec{plan.max_m, vocabulary_});
  }

  void run(const tw_plan& plan, const tw_sample_tensors& tensors, const tw_launch* given_launch) const {
    const Operands operands(tensors, plan.context->device);
    if (operands.logits.columns() != vocabulary_)
      invalid("logits has shape ", operands.logits.shape_text(), ", but the plan is for V = ", vocabulary_);
    plan.expect_row_bound(operands.logits);
    const tw_launch launch = plan.read_launch(given_launch);
    SampleCall call = operands.bind(plan.workspace(launch));
    if (call.rows > 0) plan.run(call, launch);
  }

 private:
  int32_t vocabulary_;
};

}  // namespace
}  // namespace tw

tw_status tw_sample_plan(const tw_context* context, const tw_sample_attrs* attrs, const tw_sample_tensors* tensors,
                         tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Sample>(context, attrs, tensors, plan, error);
}

tw_status tw_sample_run(const tw_plan* plan, const tw_sample_tensors* tensors, const tw_launch* launch,
                        tw_error* error) {
  return tw::run_operation<tw::Sample>(plan, tensors, launch, error);
}
