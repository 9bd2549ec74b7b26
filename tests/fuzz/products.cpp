// The descriptors of the linear layer, its epilogue alone, and the quantization of its x.
#include "fuzz/calls.h"

namespace fuzz {
namespace {

// An epilogue's attributes, and the shapes that follow from them.
struct Stages {
  Stages(Scene& s, bool gated, int64_t width) : batch(s), m(s.extent(0, 70)), n(width), columns(gated ? n / 2 : n) {
    attrs.flags = (gated ? TW_EPILOGUE_GATED : 0) | (s.one_in(2) ? TW_EPILOGUE_BIT_MASK : 0);
    const auto activation = static_cast<int32_t>(s.below(TW_ACTIVATION_TANH_CAP + 1));
    attrs.activation = s.field(activation == TW_ACTIVATION_CLAMPED_SWIGLU ? TW_ACTIVATION_NONE : activation);
    attrs.cap = s.field(attrs.activation == TW_ACTIVATION_TANH_CAP ? 30.0 : 0);
    attrs.leaky_slope = s.field(attrs.activation == TW_ACTIVATION_LEAKY_RELU ? s.pick({0.0F, -0.5F}) : 0);
    attrs.dropout = s.field(s.pick({0.0F, 0.0F, 0.25F, 1.0F}));
    attrs.bias_kind = s.field(static_cast<int32_t>(s.below(TW_BIAS_PER_HEAD + 1)));
    const int64_t head = s.between(1, 9);
    if (attrs.bias_kind == TW_BIAS_PER_HEAD) attrs.head_size = n % head == 0 ? head : n;
    bias = batch.shared_or_not(s, {attrs.bias_kind == TW_BIAS_PER_ROW ? m : n / std::max<int64_t>(attrs.head_size, 1)});
    attrs.head_size = s.field(attrs.head_size);
  }

  [[nodiscard]] Extents y() const { return batch.of({m, columns}); }
  [[nodiscard]] Extents mask() const {
    return batch.of({m, (attrs.flags & TW_EPILOGUE_BIT_MASK) != 0 ? pieces(columns, 8) : columns});
  }

  template <typename Tensors>
  void describe_forward(Scene& s, Tensors& t) const {
    t.y = s.float_output(y());
    if (s.one_in(2)) t.bias = s.float_input(bias);
    if (s.one_in(2)) t.residual = s.one_in(3) ? t.y : s.float_input(y());
    if (s.one_in(3)) t.alpha = s.scalar();
    if (s.one_in(3)) t.beta = s.scalar();
    if (attrs.dropout > 0) t.rng = s.input(kInt64, {2}, s.any_bits());
    if (s.one_in(3)) t.mask = s.output(kUint8, mask());
  }

  tw_epilogue_attrs attrs{};
  Batch batch;
  int64_t m;
  int64_t n;
  int64_t columns;
  Extents bias;
};

Extents block_scales(const Batch& batch, int64_t m, int64_t k) { return batch.of({m, pieces(k, 128)}); }

tw_tensor* row_scales(Scene& s, const Batch& batch, int64_t m) {
  if (s.one_in(2)) return s.scalar();
  return s.input(kFloat32, s.one_in(3) ? batch.of({m, 1}) : batch.shared_or_not(s, {m}), s.floats(kFloat32, true));
}

tw_dtype quantized_type(int32_t compute) {
  return compute == TW_COMPUTE_A8 ? tilewright::kInt8 : tilewright::kFloat8E4m3;
}

// With an entry in each row.
tilewright::Ortho some_ortho(Scene& s, const tw_weight* weight) {
  if (weight == nullptr) return {};
  return s.imported([&] {
    const tw_weight_info info = tilewright::info(weight);
    const tw_ortho_attrs attrs{.row_starts = s.compact_input(kInt32, {info.n + 1}, [](int64_t row) { return row; }),
                               .columns = s.input(kInt32, {info.n}, s.integers(0, info.k - 1)),
                               .values = s.float_input({info.n})};
    return s.create<tilewright::Ortho>(tw_ortho_create, weight, s.give(attrs));
  });
}

template <typename Attrs, typename Tensors>
void describe_ortho(Scene& s, Call<Attrs, Tensors>& call, bool takes_ortho) {
  if (takes_ortho && s.one_in(3)) call.ortho = some_ortho(s, call.weight.get());
  if (s.fault()) call.ortho = some_ortho(s, some_weight(s, false).get());
  call.tensors.ortho = call.ortho.get();
  if ((call.ortho && s.one_in(2)) || s.fault()) call.tensors.ortho_alpha = s.scalar();
}

// Returns whether it comes quantized.
bool describe_x(Scene& s, tw_linear_tensors& t, const Stages& stages, int64_t k, int32_t compute) {
  const bool quantized = compute >= TW_COMPUTE_A8 && s.one_in(2);
  const Extents x = stages.batch.of({stages.m, k});
  t.x = quantized ? s.input(quantized_type(compute), x, s.any_bits()) : activations(s, x);
  if ((quantized && compute == TW_COMPUTE_FP8_BLOCKS) || s.fault()) {
    t.x_scales = s.input(kFloat32, block_scales(stages.batch, stages.m, k), s.any_bits());
  } else if (quantized || ((compute == TW_COMPUTE_A8 || compute == TW_COMPUTE_FP8) && s.one_in(2)) || s.fault()) {
    t.x_scales = row_scales(s, stages.batch, stages.m);
  }
  if ((!quantized && s.one_in(4)) || s.fault()) t.smoothing = s.float_input({k});
  if ((!quantized && s.one_in(4)) || s.fault()) t.norm_weight = s.float_input({k});
  return quantized;
}

auto linear(Scene& s) {
  Call<tw_linear_attrs, tw_linear_tensors> call;
  tw_linear_tensors& t = call.tensors;
  const bool gated = s.one_in(4);
  auto compute = static_cast<int32_t>(s.below(TW_COMPUTE_FP8_BLOCKS + 1));
  const bool is_int4 = compute <= TW_COMPUTE_A8 && s.one_in(3);
  if (is_int4) {
    call.weight = some_weight(s, gated);
  } else if (compute >= TW_COMPUTE_A8 || s.one_in(2)) {
    call.weight = any_weight(s, gated, s.fault() ? TW_COMPUTE_DEFAULT : compute);
  }
  if (!call.weight && !s.fault()) compute %= TW_COMPUTE_A8;
  t.weight = call.weight.get();
  if (s.one_in(8)) call.next_weight = any_weight(s, s.one_in(4), TW_COMPUTE_DEFAULT);
  t.next_weight = s.one_in(4) ? t.weight : call.next_weight.get();
  const int64_t n = call.weight ? tilewright::info(t.weight).n : times(s.extent(1, 70), gated ? 2 : 1);
  const int64_t k = call.weight ? tilewright::info(t.weight).k : s.extent(1, 140);
  const Stages stages(s, gated, n);
  if (!call.weight || s.fault()) t.dense_weight = activations(s, stages.batch.shared_or_not(s, {n, k}));
  if (describe_x(s, t, stages, k, compute) && s.one_in(2)) compute = TW_COMPUTE_DEFAULT;
  stages.describe_forward(s, t);
  describe_ortho(s, call, is_int4);
  call.attrs = {.flags = static_cast<uint32_t>(s.below(2)),
                .max_m = s.field(s.one_in(2) ? plus(stages.m, s.below(300)) : 0),
                .max_batches = stages.batch.bound(s),
                .compute = s.field(compute),
                .family = s.field<int32_t>(s.pick({TW_FAMILY_DEFAULT, TW_FAMILY_STANDARD})),
                .epilogue = s.give(stages.attrs),
                .kernel = s.fault() ? "" : nullptr,
                .norm_epsilon = s.field(t.norm_weight != nullptr ? s.pick({0.0, 1e-5}) : 0)};
  return call;
}

auto linear_backward(Scene& s) {
  const bool is_int4 = s.one_in(2);
  const bool gated = s.one_in(4);
  Call<tw_linear_backward_attrs, tw_linear_backward_tensors> call{
      .weight = is_int4 ? some_weight(s, gated) : any_weight(s, gated, TW_COMPUTE_DEFAULT)};
  if (!call.weight) return call;
  const tw_weight_info info = tilewright::info(call.weight.get());
  const int64_t m = s.extent(0, 40);
  call.attrs.max_m = s.field(s.one_in(2) ? plus(m, s.below(300)) : 0);
  call.tensors = {.y_gradient = activations(s, {m, info.n}),
                  .weight = call.weight.get(),
                  .x_gradient = s.float_output({m, info.k})};
  describe_ortho(s, call, is_int4);
  return call;
}

auto epilogue(Scene& s) {
  const bool gated = s.one_in(3);
  const Stages stages(s, gated, times(s.extent(1, 100), gated ? 2 : 1));
  Call<tw_epilogue_attrs, tw_epilogue_tensors> call{stages.attrs};
  stages.describe_forward(s, call.tensors);
  call.tensors.x = !gated && s.one_in(4) ? call.tensors.y : activations(s, stages.batch.of({stages.m, stages.n}));
  return call;
}

auto epilogue_backward(Scene& s) {
  const bool gated = s.one_in(3);
  const Stages stages(s, gated, times(s.extent(1, 100), gated ? 2 : 1));
  Call<tw_epilogue_attrs, tw_epilogue_backward_tensors> call{stages.attrs};
  tw_epilogue_backward_tensors& t = call.tensors;
  const Extents x = stages.batch.of({stages.m, stages.n});
  t.y_gradient = activations(s, stages.y());
  if (s.one_in(2)) t.bias_gradient = s.float_output(stages.bias);
  if (t.bias_gradient == nullptr || s.one_in(2)) t.x_gradient = s.float_output(x);
  t.x = t.x_gradient != nullptr && s.one_in(4) ? t.x_gradient : activations(s, x);
  if (s.one_in(2)) t.bias = s.float_input(stages.bias);
  if (s.one_in(3)) t.alpha = s.scalar();
  if (s.one_in(2)) t.mask = s.input(kUint8, stages.mask(), s.any_bits());
  if (t.mask == nullptr || s.fault()) t.rng = s.input(kInt64, {2}, s.any_bits());
  return call;
}

auto quantize_rows(Scene& s) {
  const Batch batch(s);
  const int64_t m = s.extent(0, 40);
  const int64_t k = s.extent(1, 300);
  const auto compute = static_cast<int32_t>(s.between(TW_COMPUTE_A8, TW_COMPUTE_FP8_BLOCKS));
  const bool by_blocks = compute == TW_COMPUTE_FP8_BLOCKS || s.fault();
  return Call<tw_quantize_rows_attrs, tw_quantize_rows_tensors>{
      {.max_m = s.field(s.one_in(2) ? plus(m, 5) : 0), .max_batches = batch.bound(s)},
      {.x = activations(s, batch.of({m, k})),
       .x_scales = (!by_blocks && s.one_in(2)) || s.fault() ? row_scales(s, batch, m) : nullptr,
       .smoothing = s.one_in(2) ? activations(s, {k}) : nullptr,
       .y = s.output(quantized_type(compute), batch.of({m, k})),
       .y_scales = s.output(kFloat32, by_blocks ? block_scales(batch, m, k) : batch.of({m}))}};
}

}  // namespace

void run_linear(Scene& s) { plan_and_run<linear, tw_linear_plan, tw_linear_run>(s); }
void run_linear_backward(Scene& s) {
  plan_and_run<linear_backward, tw_linear_backward_plan, tw_linear_backward_run>(s);
}
void run_epilogue(Scene& s) { plan_and_run<epilogue, tw_epilogue_plan, tw_epilogue_run>(s); }
void run_epilogue_backward(Scene& s) {
  plan_and_run<epilogue_backward, tw_epilogue_backward_plan, tw_epilogue_backward_run>(s);
}
void run_quantize_rows(Scene& s) { plan_and_run<quantize_rows, tw_quantize_rows_plan, tw_quantize_rows_run>(s); }

}  // namespace fuzz
