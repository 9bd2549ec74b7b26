// The descriptors of every operation's plan and run, and of the quantizer's calls.
#include <bit>

#include "fuzz/sources.h"

namespace fuzz {
namespace {

using tilewright::kInt64;
using tilewright::kInt8;

template <typename Attrs, typename Tensors>
struct Call {
  Attrs attrs{};
  Tensors tensors{};
  tilewright::Weight weight;
  tilewright::Ortho ortho;
};

// Extents that may have a first dimension B.
class Batch {
 public:
  explicit Batch(Scene& s) : count_(s.one_in(3) ? std::optional(s.extent(0, 3)) : std::nullopt) {}

  [[nodiscard]] Extents of(Extents shape) const {
    if (count_) shape.insert(shape.begin(), *count_);
    return shape;
  }
  [[nodiscard]] Extents shared_or_not(Scene& s, const Extents& shape) const { return s.one_in(2) ? of(shape) : shape; }
  [[nodiscard]] int64_t bound(Scene& s) const {
    return s.field(s.one_in(2) ? plus(count_.value_or(1), s.below(3)) : 0);
  }

 private:
  std::optional<int64_t> count_;
};

// An epilogue's attributes, and the shapes that follow from them.
struct Stages {
  Stages(Scene& s, bool gated, int64_t width) : batch(s), m(s.extent(0, 70)), n(width), columns(gated ? n / 2 : n) {
    attrs.flags = (gated ? TW_EPILOGUE_GATED : 0) | (s.one_in(2) ? TW_EPILOGUE_BIT_MASK : 0);
    attrs.activation = s.field(static_cast<int32_t>(s.below(TW_ACTIVATION_SILU + 1)));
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

// With NaNs and infinities, at times.
tw_tensor* activations(Scene& s, const Extents& shape) {
  if (!s.one_in(4)) return s.float_input(shape);
  const tw_dtype dtype = s.float_type();
  return s.input(dtype, shape, s.any_bits());
}

tw_tensor* row_scales(Scene& s, const Batch& batch, int64_t m) {
  return s.one_in(2) ? s.scalar() : s.input(kFloat32, batch.shared_or_not(s, {m}), s.floats(kFloat32, true));
}

// Kernels must pass over any index that is out of range.
tw_tensor* indices(Scene& s, tw_dtype dtype, const Extents& shape, int64_t count) {
  return s.input(dtype, shape, s.one_in(8) ? s.any_bits() : s.integers(-1, count));
}

tw_tensor* counter(Scene& s) { return s.one_in(2) ? s.output(s.index_type(), {1}) : nullptr; }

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

void describe_ortho(Scene& s, Call<tw_linear_attrs, tw_linear_tensors>& call) {
  if (s.one_in(3)) call.ortho = some_ortho(s, call.weight.get());
  if (s.fault()) call.ortho = some_ortho(s, some_weight(s, false).get());
  call.tensors.ortho = call.ortho.get();
  if ((call.ortho && s.one_in(2)) || s.fault()) call.tensors.ortho_alpha = s.scalar();
}

auto linear(Scene& s) {
  Call<tw_linear_attrs, tw_linear_tensors> call;
  tw_linear_tensors& t = call.tensors;
  const bool gated = s.one_in(4);
  if (s.one_in(2)) call.weight = some_weight(s, gated);
  t.weight = call.weight.get();
  const int64_t n = call.weight ? tilewright::info(t.weight).n : times(s.extent(1, 70), gated ? 2 : 1);
  const int64_t k = call.weight ? tilewright::info(t.weight).k : s.extent(1, 140);
  const Stages stages(s, gated, n);
  if (!call.weight || s.fault()) t.dense_weight = activations(s, stages.batch.shared_or_not(s, {n, k}));
  const auto compute = static_cast<int32_t>(s.below(call.weight ? TW_COMPUTE_A8 + 1 : TW_COMPUTE_A8));
  const bool quantized = compute == TW_COMPUTE_A8 && s.one_in(2);
  const Extents x = stages.batch.of({stages.m, k});
  t.x = quantized ? s.input(kInt8, x, s.any_bits()) : activations(s, x);
  if (quantized || (compute == TW_COMPUTE_A8 && s.one_in(2)) || s.fault())
    t.x_scales = row_scales(s, stages.batch, stages.m);
  if ((!quantized && s.one_in(4)) || s.fault()) t.smoothing = s.float_input({k});
  stages.describe_forward(s, t);
  describe_ortho(s, call);
  call.attrs = {.flags = static_cast<uint32_t>(s.below(2)),
                .max_m = s.field(s.one_in(2) ? plus(stages.m, s.below(300)) : 0),
                .max_batches = stages.batch.bound(s),
                .compute = s.field(compute),
                .family = s.field<int32_t>(s.pick({TW_FAMILY_DEFAULT, TW_FAMILY_STANDARD})),
                .epilogue = s.give(stages.attrs),
                .kernel = s.fault() ? "" : nullptr};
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
  const int64_t k = s.extent(1, 140);
  return Call<tw_quantize_rows_attrs, tw_quantize_rows_tensors>{
      {.max_m = s.field(s.one_in(2) ? plus(m, 5) : 0), .max_batches = batch.bound(s)},
      {.x = activations(s, batch.of({m, k})),
       .x_scales = s.one_in(2) ? row_scales(s, batch, m) : nullptr,
       .smoothing = s.one_in(2) ? activations(s, {k}) : nullptr,
       .y = s.output(kInt8, batch.of({m, k})),
       .y_scales = s.output(kFloat32, batch.of({m}))}};
}

Extents any_shape(Scene& s, int64_t most_dims, int64_t least_extent) {
  Extents shape(s.below(most_dims + 1));
  for (int64_t& extent : shape) extent = s.one_in(8) ? s.extent(least_extent, 40) : s.field(s.between(1, 3));
  return shape;
}

Extents with_first(int64_t extent, Extents shape) {
  shape.insert(shape.begin(), extent);
  return shape;
}

// Of a copy's source and destination.
std::pair<tw_dtype, tw_dtype> copied_types(Scene& s) {
  if (s.one_in(2)) return {s.float_type(), s.float_type()};
  const tw_dtype dtype{TW_TYPE_UINT, s.pick<uint8_t>({8, 16, 32, 64}), 1};
  return {dtype, dtype};
}

auto copy(Scene& s) {
  const auto [from, to] = copied_types(s);
  const Extents shape = any_shape(s, 8, 0);
  return Call<tw_copy_attrs, tw_copy_tensors>{{}, {.x = s.input(from, shape, s.any_bits()), .y = s.output(to, shape)}};
}

auto gather(Scene& s) {
  const auto [from, to] = copied_types(s);
  const Extents row = any_shape(s, 7, 0);
  const int64_t rows = s.extent(0, 9);
  const int64_t tokens = s.extent(0, 9);
  return Call<tw_gather_attrs, tw_gather_tensors>{{},
                                                  {.x = s.input(from, with_first(rows, row), s.any_bits()),
                                                   .indices = indices(s, s.index_type(), {tokens}, rows),
                                                   .y = s.output(to, with_first(tokens, row)),
                                                   .skipped = counter(s)}};
}

struct Caches {
  explicit Caches(Scene& s)
      : layout(s.below(TW_KV_SPLIT + 1)),
        dtype(s.one_in(3) ? s.pick({tilewright::kFloat8E4m3, tilewright::kFloat8E5m2}) : s.float_type()),
        blocks(s.extent(0, 5)),
        block_size(s.extent(1, 17)),
        heads(s.extent(1, 3)),
        chunk(layout == TW_KV_SPLIT ? 128 / dtype.bits : 1),
        chunks(s.extent(1, layout == TW_KV_SPLIT ? 4 : 70)),
        size(times(chunks, chunk)) {}

  [[nodiscard]] Extents shape(bool keys) const {
    if (layout == TW_KV_NHD) return {blocks, block_size, heads, size};
    if (layout == TW_KV_HND) return {blocks, heads, block_size, size};
    return keys ? Extents{blocks, heads, chunks, block_size, chunk} : Extents{blocks, heads, size, block_size};
  }
  [[nodiscard]] tw_tensor* scale(Scene& s) const {
    if ((dtype.bits != 8 || s.one_in(3)) && !s.fault()) return nullptr;
    return s.one_in(2) ? s.scalar() : s.input(kFloat32, {heads}, s.floats(kFloat32, true));
  }

  int64_t layout;
  tw_dtype dtype;
  int64_t blocks;
  int64_t block_size;
  int64_t heads;
  int64_t chunk;
  int64_t chunks;
  int64_t size;
};

auto kv_write(Scene& s) {
  const Caches caches(s);
  const tw_dtype dtype = s.float_type();
  const int64_t tokens = s.extent(0, 20);
  const Extents source{plus(tokens, s.below(2)), caches.heads, caches.size};
  return Call<tw_kv_write_attrs, tw_kv_write_tensors>{
      {.layout = s.field(caches.layout)},
      {.key = s.input(dtype, source, s.any_bits()),
       .value = s.input(dtype, source, s.any_bits()),
       .key_cache = s.output(caches.dtype, caches.shape(true)),
       .value_cache = s.output(caches.dtype, caches.shape(false)),
       .slots = indices(s, s.index_type(), {tokens}, times(caches.blocks, caches.block_size)),
       .key_scale = caches.scale(s),
       .value_scale = caches.scale(s),
       .skipped = counter(s)}};
}

auto kv_copy(Scene& s) {
  const int64_t blocks = s.extent(1, 9);
  const auto cache = [&] {
    const tw_dtype dtype = copied_types(s).first;
    return s.output(dtype, with_first(blocks, any_shape(s, 7, 1)));
  };
  const int64_t pairs = s.extent(0, 9);
  return Call<tw_kv_copy_attrs, tw_kv_copy_tensors>{{},
                                                    {.key_cache = cache(),
                                                     .value_cache = s.one_in(2) ? cache() : nullptr,
                                                     .pairs = indices(s, s.index_type(), {pairs, 2}, blocks),
                                                     .skipped = counter(s)}};
}

auto attention(Scene& s) {
  constexpr int64_t kMostWork = 1 << 24;
  const Caches caches(s);
  const int64_t tokens = s.extent(0, 20);
  const Extents query{tokens, times(caches.heads, s.extent(1, 3)), caches.size};
  const int64_t sequences = s.extent(0, 4);
  const int64_t pages = s.extent(0, 4);
  const Contents rising = [=](int64_t i) { return times(i, tokens) / std::max<int64_t>(sequences, 1); };
  tw_tensor* table = indices(s, kInt32, {sequences, pages}, caches.blocks);
  Call<tw_attention_attrs, tw_attention_tensors> call{
      {.flags = s.field(static_cast<uint32_t>(s.below(4))),
       .layout = s.field(caches.layout),
       .window = s.field(s.below(8)),
       .scale = s.field(s.pick({0.0, 0.5})),
       .softcap = s.field(s.pick({0.0, 30.0}))},
      {.query = activations(s, query),
       .key_cache = s.input(caches.dtype, caches.shape(true), s.any_bits()),
       .value_cache = s.input(caches.dtype, caches.shape(false), s.any_bits()),
       .block_table = table,
       .seq_lens = indices(s, kInt32, {sequences}, times(pages, caches.block_size)),
       .query_starts = s.one_in(4) ? indices(s, kInt32, {plus(sequences, 1)}, tokens)
                                   : s.input(kInt32, {plus(sequences, 1)}, rising),
       .y = s.float_output(query),
       .key_scale = caches.scale(s),
       .value_scale = caches.scale(s),
       .log_sum_exp = s.one_in(2) ? s.output(kFloat32, {query[0], query[1]}) : nullptr,
       .sinks = s.one_in(2) ? s.float_input({query[1]}) : nullptr,
       .mask = s.one_in(2) ? s.input(tilewright::kUint8, {tokens, s.extent(0, 9)}, s.integers(0, 1)) : nullptr,
       .skipped = counter(s)}};
  // Small tensors can describe hours of work.
  if (table != nullptr && table->ndim == 2 && table->shape != nullptr) {
    double work = 1;
    for (const int64_t factor : {table->shape[1], caches.block_size, query[0], query[1], query[2]})
      work *= static_cast<double>(factor);
    if (std::max(work, static_cast<double>(table->shape[0]) * static_cast<double>(table->shape[1])) > kMostWork)
      table->data = nullptr;
  }
  return call;
}

auto rms_norm(Scene& s) {
  const Batch batch(s);
  const Extents shape = batch.of({s.extent(0, 20), s.extent(1, 140)});
  Call<tw_rms_norm_attrs, tw_rms_norm_tensors> call{{.epsilon = s.field(s.pick({0.0, 1e-5}))}};
  tw_rms_norm_tensors& t = call.tensors;
  t.y = s.float_output(shape);
  if (s.one_in(2)) t.sum = s.float_output(shape);
  t.x = s.one_in(4) ? t.y : activations(s, shape);
  if (s.one_in(2)) t.residual = s.one_in(2) ? t.sum : activations(s, shape);
  if (s.one_in(2)) t.weight = s.float_input({shape.back()});
  return call;
}

auto rotary(Scene& s) {
  const int64_t tokens = s.extent(0, 20);
  const Extents table{s.extent(0, 9), s.extent(1, 20)};
  const auto heads = [&] { return s.float_output({tokens, s.extent(1, 4), plus(times(table[1], 2), s.below(4))}); };
  return Call<tw_rotary_attrs, tw_rotary_tensors>{{.flags = static_cast<uint32_t>(s.below(2))},
                                                  {.query = heads(),
                                                   .key = s.one_in(2) ? heads() : nullptr,
                                                   .positions = indices(s, s.index_type(), {tokens}, table[0]),
                                                   .cosines = s.float_input(table),
                                                   .sines = s.float_input(table),
                                                   .skipped = counter(s)}};
}

auto argmax(Scene& s) {
  const Extents shape{s.extent(0, 20), s.extent(1, 300)};
  return Call<tw_argmax_attrs, tw_argmax_tensors>{
      {}, {.x = activations(s, shape), .indices = s.output(s.index_type(), {shape[0]})}};
}

template <auto kDescribe, auto kPlan, auto kRun>
void plan_and_run(Scene& s) {
  auto call = kDescribe(s);
  const auto* attrs = s.give(call.attrs);
  const auto plan = s.create<tilewright::Plan>(kPlan, context(), attrs, s.give(call.tensors));
  if (!plan) return;
  tw_kernel_info kernel{sizeof kernel};
  const int64_t m = s.field(tilewright::info(plan.get()).max_m);
  s.call(tw_plan_get_kernel, plan.get(), m, s.field<int64_t>(0), &kernel);
  if (s.one_in(8)) {
    s.spoil();  // These tensors have nothing to do with the plan.
    s.retire_tensors();
    call = kDescribe(s);
  }
  const auto* tensors = s.give(call.tensors);
  s.call(kRun, plan.get(), tensors, s.launch(plan.get()));
}

tw_tensor* statistics(Scene& s, int64_t k) {
  return s.updated(tilewright::kFloat64, {2, k},
                   [&s](int64_t /*index*/) { return std::bit_cast<uint64_t>(static_cast<double>(1 + s.noise(9))); });
}

void add_statistics(Scene& s) {
  const Batch batch(s);
  const Extents shape = batch.of({s.extent(0, 9), s.extent(1, 300)});
  s.call(tw_statistics_add, context(),
         s.give(tw_statistics_args{.matrix = s.float_input(shape), .statistics = statistics(s, shape.back())}));
}

void calibrate(Scene& s) {
  const int64_t k = s.extent(1, 40);
  tw_calibrate_args args{.x_statistics = statistics(s, k)};
  if (s.one_in(2)) {
    args.weight_statistics = statistics(s, k);
    args.smoothing = s.float_output({k});
  }
  args.strength = s.field(args.smoothing != nullptr ? s.pick({0.0, 0.25, 1.0}) : 0);
  if (s.one_in(2)) args.x_scale = s.output(kFloat32, {});
  s.call(tw_calibrate, s.give(args));
}

void quantize_weight(Scene& s) {
  const int64_t n = s.extent(1, 4);
  const int64_t k = s.extent(1, 140);
  const int64_t size = s.field(s.pick<int64_t>({0, -1, 16, 33}));
  const Extents groups{n, pieces(k, size == 0 ? 128 : size)};
  tw_quantize_weight_args args{.flags = static_cast<uint32_t>(s.below(2)),
                               .matrix = s.float_input({n, k}),
                               .group_size = size,
                               .x_statistics = s.one_in(2) ? statistics(s, k) : nullptr,
                               .smoothing = s.one_in(2) ? s.float_input({k}, true) : nullptr,
                               .codes = s.output(kUint8, {n, k}),
                               .scales = s.float_output(groups),
                               .zeros = s.one_in(2) ? s.output(kUint8, groups) : nullptr};
  if (s.one_in(2)) {
    const int64_t entries = s.field(std::min(s.below(40), times(n, k)));
    args.selection = s.field(s.below(TW_SELECT_OUTLIERS + 1));
    args.row_starts = s.output(s.index_type(), {plus(n, 1)});
    args.columns = s.output(s.index_type(), {entries});
    args.values = s.float_output({entries});
  }
  tw_quantize_weight_info info{sizeof info};
  s.call(tw_quantize_weight, context(), s.give(args), &info);
}

}  // namespace

void exercise(Scene& scene) {
  scene.pick<void (*)(Scene&)>({
      plan_and_run<linear, tw_linear_plan, tw_linear_run>,
      plan_and_run<epilogue, tw_epilogue_plan, tw_epilogue_run>,
      plan_and_run<epilogue_backward, tw_epilogue_backward_plan, tw_epilogue_backward_run>,
      plan_and_run<quantize_rows, tw_quantize_rows_plan, tw_quantize_rows_run>,
      plan_and_run<copy, tw_copy_plan, tw_copy_run>,
      plan_and_run<gather, tw_gather_plan, tw_gather_run>,
      plan_and_run<kv_write, tw_kv_write_plan, tw_kv_write_run>,
      plan_and_run<kv_copy, tw_kv_copy_plan, tw_kv_copy_run>,
      plan_and_run<attention, tw_attention_plan, tw_attention_run>,
      plan_and_run<rms_norm, tw_rms_norm_plan, tw_rms_norm_run>,
      plan_and_run<rotary, tw_rotary_plan, tw_rotary_run>,
      plan_and_run<argmax, tw_argmax_plan, tw_argmax_run>,
      add_statistics,
      calibrate,
      quantize_weight,
  })(scene);
}

}  // namespace fuzz
