// The descriptors of sampling, the gate, and the layers with a state.
#include "fuzz/calls.h"

namespace fuzz {
namespace {

int64_t plain_activation(Scene& s) {
  return s.field(s.pick<int64_t>({TW_ACTIVATION_NONE, TW_ACTIVATION_RELU, TW_ACTIVATION_GELU, TW_ACTIVATION_GELU_TANH,
                                  TW_ACTIVATION_SILU, TW_ACTIVATION_SIGMOID, TW_ACTIVATION_RELU_SQUARED}));
}

auto gate(Scene& s) {
  Extents shape = Batch(s).of({s.extent(0, 20), s.extent(1, 70)});
  Call<tw_gate_attrs, tw_gate_tensors> call{{.activation = plain_activation(s)}, {.y = s.float_output(shape)}};
  tw_gate_tensors& t = call.tensors;
  t.x = s.one_in(4) ? t.y : activations(s, shape);
  if (s.one_in(2)) t.residual = activations(s, shape);
  if (s.one_in(2)) shape.back() = 1;
  t.gate = activations(s, shape);
  return call;
}

tw_dtype seed_type(Scene& s) { return s.pick({kInt64, kInt32, tw_dtype{TW_TYPE_UINT, 64, 1}}); }

auto sample(Scene& s) {
  const int64_t m = s.extent(0, 20);
  const int64_t vocabulary = s.extent(1, 300);
  const auto rows = [&] { return s.one_in(2) ? Extents{} : Extents{m}; };
  // Only a scalar is refused for its value. One in each row may be anything.
  const auto setting = [&]() -> tw_tensor* {
    if (s.one_in(3)) return s.input(kFloat32, {}, [](int64_t /*index*/) { return uint64_t{0x3F000000}; });
    return s.input(kFloat32, {m}, s.one_in(4) ? s.any_bits() : s.floats(kFloat32, true));
  };
  Call<tw_sample_attrs, tw_sample_tensors> call{
      {.max_m = s.field(s.one_in(2) ? plus(m, s.below(3)) : 0)},
      {.logits = activations(s, {m, vocabulary}), .tokens = s.output(s.index_type(), {m}), .skipped = counter(s)}};
  tw_sample_tensors& t = call.tensors;
  for (const tw_tensor** each : {&t.temperature, &t.top_p, &t.min_p}) *each = s.one_in(2) ? setting() : nullptr;
  const bool is_greedy = s.one_in(4);
  if (is_greedy) t.temperature = s.input(kFloat32, {}, s.integers(0, 0));
  if (!is_greedy || s.one_in(3)) t.seed = s.input(seed_type(s), rows(), s.any_bits());
  if (s.one_in(2)) t.offset = s.input(seed_type(s), rows(), s.any_bits());
  if (s.one_in(2)) t.top_k = indices(s, s.index_type(), rows(), vocabulary);
  if (s.one_in(2)) {
    t.repetition_penalty = setting();
    t.history = indices(s, s.index_type(), {m, s.extent(0, 9)}, vocabulary);
  }
  if (s.one_in(2)) t.allowed = s.input(s.word_type(), {m, pieces(vocabulary, 32)}, s.any_bits());
  if (s.one_in(2)) t.log_probabilities = s.output(kFloat32, {m});
  return call;
}

template <typename Tensors>
void add_sequences(Scene& s, Tensors& t, int64_t tokens, int64_t pool) {
  const int64_t count = s.extent(0, 9);
  t.slots = indices(s, s.index_type(), {count}, pool);
  t.query_starts = indices(s, kInt32, {plus(count, 1)}, tokens);
  if (s.one_in(2)) t.seq_lens = indices(s, kInt32, {count}, tokens);
  t.skipped = counter(s);
}

auto causal_conv(Scene& s) {
  const Extents shape{s.extent(0, 40), s.extent(1, 40)};
  const int64_t taps = s.extent(2, 4);
  const int64_t pool = s.extent(0, 4);
  const tw_tensor* x = activations(s, shape);
  const tw_dtype state_type = x != nullptr && s.one_in(2) ? x->dtype : kFloat32;
  Call<tw_causal_conv_attrs, tw_causal_conv_tensors> call{
      {.activation = plain_activation(s)},
      {.x = x,
       .weight = s.float_input({shape[1], taps}),
       .states = s.output(state_type, {pool, plus(taps, -1), shape[1]}),
       .y = s.float_output(shape),
       .bias = s.one_in(2) ? s.float_input({shape[1]}) : nullptr}};
  add_sequences(s, call.tensors, shape[0], pool);
  return call;
}

auto delta_rule(Scene& s) {
  const int64_t tokens = s.extent(0, 40);
  const Extents keys{tokens, s.extent(1, 2), s.extent(1, 20)};
  const Extents values{tokens, times(keys[1], s.extent(1, 2)), s.extent(1, 40)};
  const int64_t pool = s.extent(0, 3);
  const tw_dtype type = s.float_type();
  Call<tw_delta_rule_attrs, tw_delta_rule_tensors> call{
      {.flags = static_cast<uint32_t>(s.below(2)),
       .max_m = s.field(s.one_in(2) ? plus(tokens, s.below(3)) : 0),
       .scale = s.field(s.pick({0.0, 0.5}))},
      {.query = s.input(type, keys, s.floats(type)),
       .key = s.input(type, keys, s.any_bits()),
       .value = s.input(type, values, s.floats(type)),
       .a = activations(s, {tokens, values[1]}),
       .b = activations(s, {tokens, values[1]}),
       .states = s.output(kFloat32, {pool, values[1], keys[2], values[2]}),
       .y = s.float_output(values)}};
  tw_delta_rule_tensors& t = call.tensors;
  if (s.one_in(2)) t.a_log = s.float_input({values[1]});
  if (t.a_log != nullptr && s.one_in(2)) t.dt_bias = s.float_input({values[1]});
  add_sequences(s, t, tokens, pool);
  return call;
}

}  // namespace

void run_gate(Scene& s) { plan_and_run<gate, tw_gate_plan, tw_gate_run>(s); }
void run_sample(Scene& s) { plan_and_run<sample, tw_sample_plan, tw_sample_run>(s); }
void run_causal_conv(Scene& s) { plan_and_run<causal_conv, tw_causal_conv_plan, tw_causal_conv_run>(s); }
void run_delta_rule(Scene& s) { plan_and_run<delta_rule, tw_delta_rule_plan, tw_delta_rule_run>(s); }

}  // namespace fuzz
