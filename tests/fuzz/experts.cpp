// The descriptors of routing, of stacks, and of the experts' products.
#include "fuzz/calls.h"

namespace fuzz {
namespace {

using Sources = std::vector<const tw_weight_source*>;

// Its tensors get a first dimension of `experts`, with a stride of 0.
void repeat(Scene& s, tw_weight_source& source, int64_t experts) {
  using Source = tw_weight_source;
  for (const auto field : {&Source::codes, &Source::scales, &Source::zeros, &Source::offsets, &Source::global_scale,
                           &Source::nested_scales})
    source.*field = s.repeated(source.*field, s.field(experts));
}

// Every expert has the same source, so that the stack has one type, unless there is a fault.
tilewright::Stack import_stack(Scene& s, int64_t experts, int64_t outputs, int64_t k, bool gated, int32_t compute) {
  const bool is_fused = gated && s.one_in(2);
  const bool is_one = s.one_in(2);
  const auto describe = [&] {
    const int64_t skipped = s.below(3);
    const int64_t rows = times(plus(outputs, skipped), is_fused ? 2 : 1);
    const int64_t first_column = s.one_in(2) ? s.below(140) : 0;
    const int64_t columns = plus(k, first_column);
    tw_weight_source source =
        compute == TW_COMPUTE_A8 ? describe_source(s, rows, columns) : describe_any(s, rows, columns, compute);
    source.n_begin = s.field(skipped);
    source.n_count = s.field(outputs);
    source.k_begin = s.field(first_column);
    source.k_count = s.field(k);
    if (is_one) repeat(s, source, experts);
    return s.give(source);
  };
  // As long as any fault in the attrs can make the library read.
  Sources sources(1024, describe());
  Sources up_sources = sources;
  if (s.fault()) (s.one_in(2) ? sources : up_sources)[s.below(4)] = s.one_in(4) ? nullptr : describe();
  tw_stack_attrs attrs{
      .experts = experts, .sources = sources.data(), .up_sources = gated && !is_fused ? up_sources.data() : nullptr};
  if (gated) attrs.flags |= TW_STACK_GATED;
  if (is_fused && s.one_in(2)) attrs.flags |= TW_STACK_INTERLEAVED;
  if (is_one) attrs.flags |= TW_STACK_ONE_SOURCE;
  uint64_t size = 0;
  if (s.one_in(2) && s.call(tw_stack_memory_size, context(), s.give(attrs), &size))
    s.offer_memory(size, attrs.memory, attrs.memory_size);
  return s.create<tilewright::Stack>(tw_stack_create, context(), s.give(attrs));
}

tw_expert_attrs expert_attrs(Scene& s, int64_t rows, bool gated, int32_t compute) {
  auto activation = static_cast<int32_t>(s.below(TW_ACTIVATION_RELU_SQUARED + 1));
  if (activation == TW_ACTIVATION_CLAMPED_SWIGLU && !gated) activation = TW_ACTIVATION_NONE;
  return {.flags = static_cast<uint32_t>(s.below(2)),
          .max_m = s.field(s.one_in(2) ? plus(rows, s.below(9)) : 0),
          .compute = s.field(compute),
          .family = s.field(s.pick<int32_t>({TW_FAMILY_DEFAULT, TW_FAMILY_STANDARD})),
          .activation = s.field(activation),
          .leaky_slope = s.field(activation == TW_ACTIVATION_LEAKY_RELU ? s.pick({0.0F, 0.5F}) : 0),
          .limit = s.field(gated ? s.pick({0.0, 2.0}) : 0)};
}

tw_tensor* bias(Scene& s, const tw_stack* stack) {
  const tw_stack_info info = tilewright::info(stack);
  return s.one_in(2) ? s.float_input({info.experts, info.n}) : nullptr;
}

auto route(Scene& s) {
  const int64_t groups = s.extent(1, 8);
  const int64_t size = s.extent(1, 40);
  const int64_t kept = s.field(s.between(1, std::clamp<int64_t>(groups, 1, 8)));
  const Extents logits{s.extent(0, 20), times(groups, size)};
  const Extents chosen{logits[0], s.extent(1, std::clamp<int64_t>(times(kept, size), 1, 16))};
  const bool is_grouped = s.one_in(2);
  const bool has_router = s.one_in(2);
  Call<tw_route_attrs, tw_route_tensors> call{
      {.flags = static_cast<uint32_t>(s.below(is_grouped ? 4 : 2) + TW_ROUTE_BATCH_INVARIANT * s.below(2)),
       .scoring = s.field(s.below(2)),
       .groups = s.field(is_grouped ? groups : 0),
       .kept_groups = s.field(is_grouped ? kept : 0),
       .scale = s.field(s.pick({0.0, 2.5})),
       .max_m = s.field(s.one_in(2) ? plus(logits[0], s.below(3)) : 0)},
      {.logits = has_router ? s.output(kFloat32, logits) : activations(s, logits),
       .ids = s.output(s.index_type(), chosen),
       .weights = s.float_output(chosen),
       .choice_bias = s.one_in(2) ? activations(s, {logits[1]}) : nullptr}};
  const int64_t k = s.extent(1, 70);
  if (has_router || s.fault()) call.tensors.x = activations(s, {logits[0], k});
  if (has_router || s.fault()) call.tensors.router = activations(s, {logits[1], k});
  if ((has_router && s.one_in(2)) || s.fault()) call.tensors.router_bias = activations(s, {logits[1]});
  return call;
}

// With valid stacks. They are null if the scene's strides have made a source invalid.
template <typename Tensors>
struct StackedCall {
  StackedCall(Scene& s, bool has_down)
      : gated(s.one_in(2)),
        compute(static_cast<int32_t>(s.below(TW_COMPUTE_A8 + 1))),
        experts(s.between(1, 4)),
        outputs(s.between(1, 40)),
        k(s.between(1, 70)) {
    first = s.imported([&] { return import_stack(s, experts, outputs, k, gated, compute); });
    if (has_down) down = s.imported([&] { return import_stack(s, experts, k, outputs, false, compute); });
  }

  bool gated;
  int32_t compute;
  int64_t experts;
  int64_t outputs;
  int64_t k;
  tilewright::Stack first;
  tilewright::Stack down;
  tw_expert_attrs attrs{};
  Tensors tensors{};
};

auto moe(Scene& s) {
  StackedCall<tw_moe_tensors> call(s, true);
  if (!call.first || !call.down) return call;
  const Extents rows{s.extent(0, 20), call.k};
  const Extents chosen{rows[0], s.extent(1, 16)};
  call.attrs = expert_attrs(s, rows[0], call.gated, call.compute);
  call.tensors = {.x = activations(s, rows),
                  .ids = indices(s, s.index_type(), chosen, call.experts),
                  .weights = activations(s, chosen),
                  .up = call.first.get(),
                  .down = s.fault() ? call.first.get() : call.down.get(),
                  .y = s.float_output(rows),
                  .up_bias = bias(s, call.first.get()),
                  .down_bias = bias(s, call.down.get()),
                  .skipped = counter(s)};
  if (s.one_in(2)) call.tensors.residual = s.one_in(2) ? call.tensors.y : activations(s, rows);
  return call;
}

auto grouped_linear(Scene& s) {
  StackedCall<tw_grouped_linear_tensors> call(s, false);
  if (!call.first) return call;
  const int64_t rows = s.extent(0, 120);
  call.attrs = expert_attrs(s, rows, call.gated, call.compute);
  call.tensors = {.x = activations(s, {rows, call.k}),
                  .offsets = indices(s, s.index_type(), {call.experts + 1}, plus(rows, 2)),
                  .stack = call.first.get(),
                  .y = s.float_output({rows, call.outputs}),
                  .bias = bias(s, call.first.get())};
  return call;
}

void stack(Scene& s) {
  const int64_t experts = s.extent(1, 4);
  const int64_t outputs = s.extent(1, 40);
  const int64_t k = s.extent(1, 140);
  const tilewright::Stack made = import_stack(s, experts, outputs, k, s.one_in(2), TW_COMPUTE_DEFAULT);
  if (!made || s.spoilt()) return;
  const tw_stack_info info = tilewright::info(made.get());
  const int64_t rows = info.flags == TW_STACK_GATED ? 2 * outputs : outputs;
  require(info.experts == experts && info.n == rows && info.k == k, "a stack has its shards' shape");
}

}  // namespace

void run_experts(Scene& s) {
  s.pick<void (*)(Scene&)>({plan_and_run<route, tw_route_plan, tw_route_run>,
                            plan_and_run<moe, tw_moe_plan, tw_moe_run>,
                            plan_and_run<grouped_linear, tw_grouped_linear_plan, tw_grouped_linear_run>, stack})(s);
}

}  // namespace fuzz
