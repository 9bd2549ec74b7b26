// tw_attention_plan and tw_attention_run: all validation, then the plugin.
#include "common/ops/attention.h"

#include "core/operation.h"
#include "ops/kv_cache/cache_tensor.h"

namespace tw {
namespace {

constexpr int64_t kMaxSequenceHeads = int64_t{1} << 28;

tw_attention_attrs read_attrs(const tw_attention_attrs* given) {
  const tw_attention_attrs attrs = read_optional_struct(given, "attrs");
  expect_flags(attrs.flags, TW_ATTENTION_NON_CAUSAL | TW_ATTENTION_BATCH_INVARIANT, "attrs.flags");
  expect_enumerator(attrs.layout, TW_KV_SPLIT, "attrs.layout", "TW_KV_*");
  if (attrs.window < 0) invalid("attrs.window is ", attrs.window, "; expected a number of tokens, or 0 for all");
  if (attrs.scale != 0 && !std::isnormal(static_cast<float>(std::max(attrs.scale, 0.0))))
    invalid("attrs.scale is ", attrs.scale, "; expected a finite FP32 number above 0, or 0 for the default");
  if (attrs.softcap != 0 && (std::isnan(attrs.softcap) || attrs.softcap < 0x1p-20 || attrs.softcap > 0x1p20))
    invalid("attrs.softcap is ", attrs.softcap, "; expected 2^-20 to 2^20, or 0 for none");
  return attrs;
}

struct Operands {
  Operands(const tw_attention_tensors& t, int64_t layout, tw_device device)
      : query(read_tensor(t.query, "query")),
        keys(CacheOf::kKeys, t.key_cache, t.key_scale, layout, device),
        values(CacheOf::kValues, t.value_cache, t.value_scale, layout, device),
        table(read_tensor(t.block_table, "block_table")),
        lengths(read_tensor(t.seq_lens, "seq_lens")),
        starts(read_tensor(t.query_starts, "query_starts")),
        y(read_tensor(t.y, "y")),
        log_sum_exp(read_optional_tensor(t.log_sum_exp, "log_sum_exp")),
        sinks(read_optional_tensor(t.sinks, "sinks")),
        mask(read_optional_tensor(t.mask, "mask")),
        skipped(read_optional_tensor(t.skipped, "skipped")) {
    expect_flags(t.flags, 0, "tensors.flags");
    values.expect_like(keys);
    check_query();
    check_sequences();
    check_variant();
    check_outputs();
    expect_on_device({query, table, lengths, starts, y, log_sum_exp, sinks, mask, skipped}, device);
  }

  void check_query() const {
    static_cast<void>(query.float_type());
    if (query.ndim != 3 || query.shape[1] < 1 || query.shape[1] % keys.heads != 0) {
      invalid("query has shape ", query.shape_text(), "; expected [T, Q, D], with Q a multiple of the caches' ",
              keys.heads, " heads");
    }
    if (keys.head_size != query.shape[2])
      invalid("key_cache has heads of ", keys.head_size, " elements, but query has ", query.shape[2]);
    expect_size(keys.head_size, 1, kMaxHeadSize, "D of query");
    expect_size(values.head_size, 1, kMaxHeadSize, "V of value_cache");
    expect_size(query.shape[0] * query.shape[1], 0, kMaxM, "T x Q of query");
  }

  void check_sequences() const {
    for_each_operand({table, lengths, starts}, [](const Tensor& indices) {
      if (!indices.is(TW_TYPE_INT, 32)) indices.refuse_type("int32");
    });
    if (table.ndim != 2) invalid("block_table has shape ", table.shape_text(), "; expected [S, P]");
    expect_size(table.shape[0], 0, kMaxSequenceHeads / keys.heads, "S of block_table, for so many heads,");
    expect_size(table.shape[1], 0, kMaxM / keys.block_size, "P of block_table, for blocks of this size,");
    lengths.expect_shape({table.shape[0]}, "[S]");
    starts.expect_shape({table.shape[0] + 1}, "[S + 1]");
  }

  void check_variant() const {
    if (sinks) {
      static_cast<void>(sinks->float_type());
      sinks->expect_shape({query.shape[1]}, "[Q]");
    }
    if (!mask) return;
    if (!mask->is(TW_TYPE_UINT, 8) && !mask->is(TW_TYPE_BOOL, 8)) mask->refuse_type("uint8 or bool");
    if (mask->ndim != 2) invalid("mask has shape ", mask->shape_text(), "; expected [T, C]");
    mask->expect_shape({query.shape[0], mask->shape[1]}, "[T, C]");
    expect_size(mask->shape[1], 0, kMaxM, "C of mask");
  }

  void check_outputs() const {
    if (skipped) static_cast<void>(skipped->counter());
    static_cast<void>(y.float_type());
    y.expect_shape({query.shape[0], query.shape[1], values.head_size}, "[T, Q, V]");
    y.expect_distinct_elements();
    if (!log_sum_exp) return;
    if (!log_sum_exp->is(TW_TYPE_FLOAT, 32)) log_sum_exp->refuse_type("float32");
    log_sum_exp->expect_shape({query.shape[0], query.shape[1]}, "[T, Q]");
    log_sum_exp->expect_distinct_elements();
  }

  [[nodiscard]] AttentionSpec spec(const tw_attention_attrs& attrs) const {
    return {query.float_type(), keys.type, static_cast<int32_t>(keys.head_size), static_cast<int32_t>(values.head_size),
            (attrs.flags & TW_ATTENTION_BATCH_INVARIANT) != 0};
  }

  [[nodiscard]] AttentionCall bind(const tw_attention_attrs& attrs) const {
    const double scale = attrs.scale != 0 ? attrs.scale : 1 / std::sqrt(static_cast<double>(keys.head_size));
    const auto window = static_cast<int32_t>(attrs.window != 0 ? std::min(attrs.window, kMaxM) : kMaxM);
    const bool values_in_keys = values.is_part_of(keys);
    if (values_in_keys && keys.scale.has_value() != values.scale.has_value())
      invalid("value_cache is a view of key_cache, so give both key_scale and value_scale, or neither");
    return {
        .spec = spec(attrs),
        .query = query.by_heads(),
        .y = y.by_heads(),
        .log_sum_exp = log_sum_exp ? log_sum_exp->by_heads() : Matrix{},
        .caches = {keys.bind(), values.bind()},
        .block_table = {table.data, table.strides[1]},
        .table_stride = table.strides[0],
        .seq_lens = lengths.indices(),
        .query_starts = starts.indices(),
        .blocks = keys.blocks,
        .block_size = static_cast<int32_t>(keys.block_size),
        .capacity = static_cast<int32_t>(table.shape[1] * keys.block_size),
        .tokens = static_cast<int32_t>(query.shape[0]),
        .sequences = static_cast<int32_t>(table.shape[0]),
        .heads = static_cast<int32_t>(keys.heads),
        .group = static_cast<int32_t>(query.shape[1] / keys.heads),
        .window = window,
        .reach = (attrs.flags & TW_ATTENTION_NON_CAUSAL) != 0 ? window - 1 : 0,
        .scale = static_cast<float>(scale),
        .softcap = static_cast<float>(attrs.softcap),
        .inverse_softcap = static_cast<float>(attrs.softcap != 0 ? 1 / attrs.softcap : 0),
        .values_in_keys = values_in_keys,
        .sinks = sinks ? sinks->as_row() : Matrix{},
        .mask = mask ? QueryMask{mask->data, mask->strides[0], mask->strides[1], static_cast<int32_t>(mask->shape[1])}
                     : QueryMask{},
        .skipped = skipped ? skipped->counter() : Counter{}};
  }

  Tensor query;
  CacheTensor keys;
  CacheTensor values;
  Tensor table;
  Tensor lengths;
  Tensor starts;
  Tensor y;
  std::optional<Tensor> log_sum_exp;
  std::optional<Tensor> sinks;
  std::optional<Tensor> mask;
  std::optional<Tensor> skipped;
};

class Attention {
 public:
  static constexpr std::string_view kName = "tw_attention";

  Attention(tw_plan& plan, const tw_attention_attrs* attrs, const tw_attention_tensors& tensors)
      : attrs_(read_attrs(attrs)) {
    const Operands operands(tensors, attrs_.layout, plan.context->device);
    query_type_ = operands.query.dtype;
    cache_type_ = operands.keys.tensor.dtype;
    head_size_ = operands.keys.head_size;
    value_size_ = operands.values.head_size;
    plan.attach(operands.spec(attrs_));
  }

  void run(const tw_plan& plan, const tw_attention_tensors& tensors, const tw_launch* given_launch) const {
    const Operands o(tensors, attrs_.layout, plan.context->device);
    expect_planned_type(o.query, query_type_);
    expect_planned_type(o.keys.tensor, cache_type_);
    if (o.keys.head_size != head_size_)
      invalid("query has shape ", o.query.shape_text(), ", but the plan is for D = ", head_size_);
    if (o.values.head_size != value_size_)
      invalid("value_cache has heads of ", o.values.head_size, " elements, but the plan is for V = ", value_size_);
    const tw_launch launch = plan.read_launch(given_launch);
    expect_addresses({o.y, o.log_sum_exp, o.skipped, plan.workspace(launch)},
                     {o.query, o.keys.tensor, o.values.tensor, o.keys.scale, o.values.scale, o.table, o.lengths,
                      o.starts, o.sinks, o.mask});
    if (o.query.elements == 0 || o.lengths.elements == 0) return;
    AttentionCall call = o.bind(attrs_);
    plan.run(call, launch);
  }

 private:
  tw_attention_attrs attrs_;
  tw_dtype query_type_{};
  tw_dtype cache_type_{};
  int64_t head_size_ = 0;
  int64_t value_size_ = 0;
};

}  // namespace
}  // namespace tw

tw_status tw_attention_plan(const tw_context* context, const tw_attention_attrs* attrs,
                            const tw_attention_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::plan_operation<tw::Attention>(context, attrs, tensors, plan, error);
}

tw_status tw_attention_run(const tw_plan* plan, const tw_attention_tensors* tensors, const tw_launch* launch,
                           tw_error* error) {
  return tw::run_operation<tw::Attention>(plan, tensors, launch, error);
}
