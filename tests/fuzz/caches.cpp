// The descriptors of the writes to a paged cache, and of attention.
#include "fuzz/calls.h"

namespace fuzz {
namespace {

struct Caches {
  explicit Caches(Scene& s)
      : layout(s.below(TW_KV_SPLIT + 1)),
        dtype(s.one_in(3) ? s.pick({tilewright::kFloat8E4m3, tilewright::kFloat8E5m2}) : s.float_type()),
        blocks(s.extent(0, 5)),
        block_size(s.extent(1, 17)),
        heads(s.extent(1, 3)),
        chunk(layout == TW_KV_SPLIT ? 128 / dtype.bits : 1),
        chunks(s.extent(1, layout == TW_KV_SPLIT ? 4 : 70)),
        size(times(chunks, chunk)),
        values_in_keys(layout != TW_KV_SPLIT && s.one_in(3)),
        value_size(s.one_in(2) ? s.extent(1, 70) : size) {
    if (values_in_keys) value_size = std::min(value_size, size);
  }

  [[nodiscard]] Extents shape(bool keys) const {
    if (layout == TW_KV_NHD) return {blocks, block_size, heads, keys ? size : value_size};
    if (layout == TW_KV_HND) return {blocks, heads, block_size, keys ? size : value_size};
    return keys ? Extents{blocks, heads, chunks, block_size, chunk} : Extents{blocks, heads, value_size, block_size};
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
  bool values_in_keys;
  int64_t value_size;
};

// `key` has this many rows.
template <typename Tensors>
void describe_write(Scene& s, Tensors& t, const Caches& caches, int64_t tokens, int64_t rows) {
  const tw_dtype dtype = s.float_type();
  t.key = s.input(dtype, {rows, caches.heads, caches.size}, s.any_bits());
  t.key_cache = s.output(caches.dtype, caches.shape(true));
  t.key_scale = caches.scale(s);
  t.slots = indices(s, s.index_type(), {tokens}, times(caches.blocks, caches.block_size));
  t.skipped = counter(s);
  if (s.one_in(4)) return;  // The keys alone.
  const auto is_view = [&] { return s.fault() != caches.values_in_keys; };
  t.value = is_view() ? s.narrowed(t.key, caches.value_size)
                      : s.input(dtype, {rows, caches.heads, caches.value_size}, s.any_bits());
  t.value_cache = is_view() ? s.narrowed(t.key_cache, caches.value_size) : s.output(caches.dtype, caches.shape(false));
  t.value_scale = is_view() ? s.pick<const tw_tensor*>({nullptr, t.key_scale}) : caches.scale(s);
}

auto kv_write(Scene& s) {
  const Caches caches(s);
  const int64_t tokens = s.extent(0, 20);
  Call<tw_kv_write_attrs, tw_kv_write_tensors> call{{.layout = s.field(caches.layout)}};
  describe_write(s, call.tensors, caches, tokens, plus(tokens, s.below(2)));
  return call;
}

auto rotary_write(Scene& s) {
  const Caches caches(s);
  if (caches.size == 1) s.spoil();  // It has no pair to turn.
  const int64_t tokens = s.extent(0, 20);
  const Extents table{s.extent(0, 9), s.extent(1, std::clamp<int64_t>(caches.size / 2, 1, 40))};
  const auto norm_weight = [&] { return s.one_in(2) ? activations(s, {caches.size}) : nullptr; };
  Call<tw_rotary_write_attrs, tw_rotary_write_tensors> call{
      {.flags = static_cast<uint32_t>(s.below(2)), .layout = s.field(caches.layout)},
      {.query = s.float_output({tokens, s.extent(1, 3), caches.size}),
       .positions = indices(s, s.index_type(), {tokens}, table[0]),
       .cosines = activations(s, table),
       .sines = activations(s, table),
       .query_norm_weight = norm_weight(),
       .key_norm_weight = norm_weight()}};
  describe_write(s, call.tensors, caches, tokens, tokens);
  const bool has_norm = call.tensors.query_norm_weight != nullptr || call.tensors.key_norm_weight != nullptr;
  call.attrs.norm_epsilon = s.field(has_norm ? s.pick({0.0, 1e-5, 1.0}) : 0);
  return call;
}

void describe_read(Scene& s, tw_attention_tensors& t, const Caches& caches) {
  t.key_cache = s.input(caches.dtype, caches.shape(true), s.any_bits());
  t.value_cache = caches.values_in_keys ? s.narrowed(t.key_cache, caches.value_size)
                                        : s.input(caches.dtype, caches.shape(false), s.any_bits());
  t.key_scale = caches.scale(s);
  t.value_scale = caches.scale(s);
  // A view takes both scales or neither.
  if (caches.values_in_keys && (t.key_scale == nullptr || t.value_scale == nullptr) && !s.fault())
    t.value_scale = t.key_scale;
}

auto attention(Scene& s) {
  constexpr int64_t kMostWork = 1 << 24;
  const Caches caches(s);
  const int64_t tokens = s.extent(0, 20);
  const Extents query{tokens, times(caches.heads, s.extent(1, 3)), caches.size};
  const int64_t sequences = s.extent(0, 4);
  const int64_t pages = s.extent(0, 4);
  const Contents rising = [=](int64_t i) { return times(i, tokens) / std::max<int64_t>(sequences, 1); };
  const tw_dtype mask_type = s.pick({kUint8, tw_dtype{TW_TYPE_BOOL, 8, 1}});
  tw_tensor* table = indices(s, kInt32, {sequences, pages}, caches.blocks);
  Call<tw_attention_attrs, tw_attention_tensors> call{
      {.flags = s.field(static_cast<uint32_t>(s.below(4))),
       .layout = s.field(caches.layout),
       .window = s.field(s.below(8)),
       .scale = s.field(s.pick({0.0, 0.5})),
       .softcap = s.field(s.pick({0.0, 30.0}))},
      {.query = activations(s, query),
       .block_table = table,
       .seq_lens = indices(s, kInt32, {sequences}, times(pages, caches.block_size)),
       .query_starts = s.one_in(4) ? indices(s, kInt32, {plus(sequences, 1)}, tokens)
                                   : s.input(kInt32, {plus(sequences, 1)}, rising),
       .y = s.float_output({query[0], query[1], caches.value_size}),
       .log_sum_exp = s.one_in(2) ? s.output(kFloat32, {query[0], query[1]}) : nullptr,
       .sinks = s.one_in(2) ? s.float_input({query[1]}) : nullptr,
       .mask = s.one_in(2) ? s.input(mask_type, {tokens, s.extent(0, 9)}, s.integers(0, 1)) : nullptr,
       .skipped = counter(s)}};
  describe_read(s, call.tensors, caches);
  // Small tensors can describe hours of work.
  if (table != nullptr && table->ndim == 2 && table->shape != nullptr) {
    double work = 1;
    for (const int64_t factor :
         {table->shape[1], caches.block_size, query[0], query[1], std::max(caches.size, caches.value_size)})
      work *= static_cast<double>(factor);
    if (std::max(work, static_cast<double>(table->shape[0]) * static_cast<double>(table->shape[1])) > kMostWork)
      table->data = nullptr;
  }
  return call;
}

}  // namespace

void run_kv_write(Scene& s) { plan_and_run<kv_write, tw_kv_write_plan, tw_kv_write_run>(s); }
void run_rotary_write(Scene& s) { plan_and_run<rotary_write, tw_rotary_write_plan, tw_rotary_write_run>(s); }
void run_attention(Scene& s) { plan_and_run<attention, tw_attention_plan, tw_attention_run>(s); }

}  // namespace fuzz
