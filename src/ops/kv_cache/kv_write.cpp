// tw_kv_write_plan and tw_kv_write_run: all validation, then the plugin.
#include "common/ops/kv_write.h"

#include "core/operand_list.h"
#include "core/plan.h"
#include "ops/kv_cache/cache_tensor.h"

namespace tw {
namespace {

constexpr std::string_view kOperation = "tw_kv_write";

struct Operands {
  Operands(const tw_kv_write_tensors& t, int64_t layout, tw_device device)
      : key(read_tensor(t.key, "key")),
        value(read_tensor(t.value, "value")),
        slots(read_tensor(t.slots, "slots")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        keys(CacheOf::kKeys, t.key_cache, t.key_scale, layout, device),
        values(CacheOf::kValues, t.value_cache, t.value_scale, layout, device) {
    expect_flags(t.flags, 0, "tensors.flags");
    values.expect_like(keys);
    if (slots.ndim != 1) invalid("slots has shape ", slots.shape_text(), "; expected [T]");
    expect_size(slots.elements, 0, kMaxM, "T of slots");
    check_source(key, keys);
    check_source(value, values);
    value.expect_type(key.dtype, "key has");
    expect_on_device({key, value, slots, skipped}, device);
    call = {.slots = slots.indices(),
            .tokens = static_cast<int32_t>(slots.elements),
            .heads = static_cast<int32_t>(keys.heads),
            .block_size = static_cast<int32_t>(keys.block_size),
            .conversion = conversion(),
            .slot_count = keys.blocks * keys.block_size,
            .skipped = skipped ? skipped->counter() : Counter{}};
  }

  void check_source(const Tensor& source, const CacheTensor& cache) const {
    source.expect_shape({std::max(source.shape[0], slots.elements), cache.heads, cache.head_size}, "[T or more, H, D]");
    cache.tensor.expect_distinct_elements();
  }

  [[nodiscard]] CacheConversion conversion() const {
    const std::optional<Float8> float8 = keys.float8();
    return {Conversion::between(key.float_type(), float8 ? ValueType::kInt8 : keys.tensor.float_type()),
            float8.value_or(Float8{})};
  }

  [[nodiscard]] KvWriteCall bind() const {
    expect_addresses({keys.tensor, values.tensor, skipped}, {key, value, slots, keys.scale, values.scale});
    KvWriteCall bound = call;
    bound.sides[0] = {key.data, key.strides[0], key.strides[1], key.strides[2], keys.bind()};
    bound.sides[1] = {value.data, value.strides[0], value.strides[1], value.strides[2], values.bind()};
    return bound;
  }

  Tensor key;
  Tensor value;
  Tensor slots;
  std::optional<Tensor> skipped;
  CacheTensor keys;
  CacheTensor values;
  KvWriteCall call;  // All but its sides.
};

}  // namespace
}  // namespace tw

tw_status tw_kv_write_plan(const tw_context* context, const tw_kv_write_attrs* attrs,
                           const tw_kv_write_tensors* tensors, tw_plan** plan, tw_error* error) {
  return tw::make_plan(context, tw::kOperation, plan, error, [&](tw_plan& made) {
    const tw_kv_write_attrs options = tw::read_optional_struct(attrs, "attrs");
    tw::expect_flags(options.flags, 0, "attrs.flags");
    tw::expect_enumerator(options.layout, TW_KV_SPLIT, "attrs.layout", "TW_KV_*");
    const tw::Operands operands(tw::read_struct(tensors, "tensors"), options.layout, made.context->device);
    made.planned = {.x_type = operands.key.dtype, .y_type = operands.keys.tensor.dtype, .kv_layout = options.layout};
    made.attach<tw::KvWriteCall>(&tw::Device::plan_kv_write);
  });
}

tw_status tw_kv_write_run(const tw_plan* plan, const tw_kv_write_tensors* tensors, const tw_launch* launch,
                          tw_error* error) {
  return tw::guarded(error, [&] {
    const tw_plan& self = tw::read_plan(plan, tw::kOperation);
    const tw::Operands operands(tw::read_struct(tensors, "tensors"), self.planned.kv_layout, self.context->device);
    tw::expect_planned_type(operands.key, self.planned.x_type);
    tw::expect_planned_type(operands.keys.tensor, self.planned.y_type);
    const tw_launch where = self.read_launch(launch);
    tw::KvWriteCall call = operands.bind();
    if (call.tokens != 0) self.run(call, where);
  });
}
