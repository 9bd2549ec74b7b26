// The samples that take a batch of sequences: attention with its cache, and the layers with a state.
#include "check/samples.h"
#include "text.h"

namespace tw::cli {
namespace {

using tilewright::kBfloat16;
using tilewright::kFloat16;
using tilewright::kFloat32;
using tilewright::kFloat8E4m3;
using tilewright::kInt32;

constexpr int64_t kBlock = 16;
constexpr int64_t kPages = 40;  // Of a sequence.
constexpr int64_t kSequences = 3;

struct Batch {
  const char* name;
  std::vector<double> starts;
  std::vector<double> lengths;

  [[nodiscard]] int64_t tokens() const { return static_cast<int64_t>(starts.back()); }
};

struct Heads {
  const char* name;
  tw_dtype type;
  tw_dtype cache_type;
  int64_t key_size;
  int64_t value_size;
  tw_attention_attrs attrs = {};
  bool has_sinks = false;
};

constexpr Heads kHeads[] = {
    {"f16 D=128", kFloat16, kFloat16, 128, 128},
    {"bf16 D=128", kBfloat16, kBfloat16, 128, 128},
    {"f16 D=256", kFloat16, kFloat16, 256, 256},
    {"f16 D=576 V=512", kFloat16, kFloat16, 576, 512},
    {"f32 D=80", kFloat32, kFloat32, 80, 80},
    {"fp8 cache", kFloat16, kFloat8E4m3, 128, 128},
    {"window cap sinks", kFloat16, kFloat16, 64, 64, {.window = 100, .softcap = 2}, true},
};

void add_attention(Samples& samples, const Batch& batch, const Heads& heads) {
  samples.add(TW_OPERATION(attention), text(batch.name, " ", heads.name), heads.attrs, [=](Trial& t) {
    return tw_attention_tensors{
        .query = t.normal(heads.type, {batch.tokens(), 8, heads.key_size}),
        .key_cache = t.normal(heads.cache_type, {kSequences * kPages, kBlock, 2, heads.key_size}),
        .value_cache = t.normal(heads.cache_type, {kSequences * kPages, kBlock, 2, heads.value_size}),
        .block_table = t.scattered({kSequences, kPages}, 7),
        .seq_lens = t.list(kInt32, batch.lengths),
        .query_starts = t.list(kInt32, batch.starts),
        .y = t.output(heads.type, {batch.tokens(), 8, heads.value_size}),
        .log_sum_exp = t.output(kFloat32, {batch.tokens(), 8}),
        .sinks = heads.has_sinks ? t.normal(kFloat32, {8}, 3) : nullptr};
  });
}

void add_states(Samples& samples, const Batch& batch) {
  const int64_t tokens = batch.tokens();
  samples.add(TW_OPERATION(causal_conv), batch.name, {.activation = TW_ACTIVATION_SILU}, [=](Trial& t) {
    return tw_causal_conv_tensors{.x = t.normal(kFloat16, {tokens, 520}),
                                  .weight = t.normal(kFloat16, {520, 4}, 0.5),
                                  .states = t.updated(t.normal(kFloat16, {4, 3, 520})),
                                  .slots = t.list(kInt32, {2, 0, 3}),
                                  .query_starts = t.list(kInt32, batch.starts),
                                  .y = t.output(kFloat16, {tokens, 520}),
                                  .seq_lens = t.list(kInt32, batch.lengths)};
  });
  samples.add(TW_OPERATION(delta_rule), batch.name, {}, [=](Trial& t) {
    t.scale_limit(3);  // A GPU rounds the factors of a prompt's products.
    return tw_delta_rule_tensors{.query = t.normal(kFloat16, {tokens, 2, 128}),
                                 .key = t.normal(kFloat16, {tokens, 2, 128}),
                                 .value = t.normal(kFloat16, {tokens, 4, 128}),
                                 .a = t.normal(kFloat16, {tokens, 4}),
                                 .b = t.normal(kFloat16, {tokens, 4}),
                                 .states = t.updated(t.normal(kFloat32, {4, 4, 128, 128}, 0.1)),
                                 .slots = t.list(kInt32, {2, 0, 3}),
                                 .query_starts = t.list(kInt32, batch.starts),
                                 .y = t.output(kFloat16, {tokens, 4, 128}),
                                 .seq_lens = t.list(kInt32, batch.lengths),
                                 .a_log = t.uniform(kFloat32, {4}, -4, 0),
                                 .dt_bias = t.normal(kFloat32, {4})};
  });
}

void add_kv_write(Samples& samples, const char* name, int64_t layout, tw_dtype type, const Shape& keys,
                  const Shape& values) {
  samples.add(TW_OPERATION(kv_write), name, {.layout = layout}, [=](Trial& t) {
    t.scale_limit(0);
    return tw_kv_write_tensors{.key = t.normal(kFloat16, {37, 2, 64}),
                               .value = t.normal(kFloat16, {37, 2, 64}),
                               .key_cache = t.updated(t.normal(type, keys)),
                               .value_cache = t.updated(t.normal(type, values)),
                               .slots = t.scattered({37}, 5)};
  });
}

}  // namespace

void add_sequence_layers(Samples& samples) {
  for (const Batch& batch :
       {Batch{"decode", {0, 1, 2, 3}, {640, 1, 77}}, Batch{"prefill", {0, 150, 151, 190}, {150, 600, 300}}}) {
    for (const Heads& heads : kHeads) add_attention(samples, batch, heads);
    add_states(samples, batch);
  }
  add_kv_write(samples, "nhd", TW_KV_NHD, kFloat16, {4, kBlock, 2, 64}, {4, kBlock, 2, 64});
  add_kv_write(samples, "hnd fp8", TW_KV_HND, kFloat8E4m3, {4, 2, kBlock, 64}, {4, 2, kBlock, 64});
  add_kv_write(samples, "split", TW_KV_SPLIT, kFloat16, {4, 2, 8, kBlock, 8}, {4, 2, 64, kBlock});
  samples.add(TW_OPERATION(rotary_write), "norms", {}, [](Trial& t) {
    return tw_rotary_write_tensors{.query = t.updated(t.normal(kFloat16, {37, 8, 128})),
                                   .key = t.normal(kFloat16, {37, 2, 128}),
                                   .value = t.normal(kFloat16, {37, 2, 128}),
                                   .positions = t.uniform(kInt32, {37}, 0, 100),
                                   .cosines = t.uniform(kFloat32, {100, 64}, -1, 1),
                                   .sines = t.uniform(kFloat32, {100, 64}, -1, 1),
                                   .key_cache = t.updated(t.normal(kFloat16, {4, kBlock, 2, 128})),
                                   .value_cache = t.updated(t.normal(kFloat16, {4, kBlock, 2, 128})),
                                   .slots = t.scattered({37}, 5),
                                   .query_norm_weight = t.normal(kFloat16, {128}),
                                   .key_norm_weight = t.normal(kFloat16, {128})};
  });
  samples.add(TW_OPERATION(kv_copy), "f16", {}, [](Trial& t) {
    t.scale_limit(0);
    return tw_kv_copy_tensors{.key_cache = t.updated(t.normal(kFloat16, {9, kBlock, 2, 64})),
                              .value_cache = t.updated(t.normal(kFloat16, {9, kBlock, 2, 64})),
                              .pairs = t.scattered({4, 2}, 3)};
  });
}

}  // namespace tw::cli
