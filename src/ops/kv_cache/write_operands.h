// Validates the tensors of a write to the cache.
#pragma once

#include "common/ops/kv_write.h"
#include "core/operand_list.h"
#include "core/size_limits.h"
#include "core/structs.h"
#include "ops/kv_cache/cache_tensor.h"

namespace tw {

struct KvWriteOperands {
  KvWriteOperands(const tw_kv_write_tensors& t, int64_t layout, tw_device device)
      : key(read_tensor(t.key, "key")),
        value(read_optional_tensor(t.value, "value")),
        slots(read_tensor(t.slots, "slots")),
        skipped(read_optional_tensor(t.skipped, "skipped")),
        keys(CacheOf::kKeys, t.key_cache, t.key_scale, layout, device) {
    expect_flags(t.flags, 0, "tensors.flags");
    if (t.value_cache != nullptr) {
      values.emplace(CacheOf::kValues, t.value_cache, t.value_scale, layout, device).expect_like(keys);
    } else if (value || t.value_scale != nullptr) {
      invalid("value_cache is NULL, but ", value ? "value" : "value_scale", " is set");
    }
    if (slots.ndim != 1) invalid("slots has shape ", slots.shape_text(), "; expected [T]");
    expect_size(slots.elements, 0, kMaxM, "T of slots");
    check_source(key, keys);
    if (value && values) {
      check_source(*value, *values);
      value->expect_type(key.dtype, "key has");
    }
    expect_on_device({key, value, slots, skipped}, device);
    call = {.slots = slots.indices(),
            .tokens = static_cast<int32_t>(slots.elements),
            .heads = static_cast<int32_t>(keys.heads),
            .block_size = static_cast<int32_t>(keys.block_size),
            .conversion = CacheConversion::between(key.float_type(), keys.type),
            .slot_count = keys.blocks * keys.block_size,
            .skipped = skipped ? skipped->counter() : Counter{}};
  }

  void check_source(const Tensor& source, const CacheTensor& cache) const {
    source.expect_shape({std::max(source.shape[0], slots.elements), cache.heads, cache.head_size}, "[T or more, H, D]");
    cache.tensor.expect_distinct_elements();
  }

  // Values that are a part of the keys are written with them, so nothing else may be asked for.
  void expect_values_of_keys(const CacheTensor& view) const {
    if (value && !value->starts_like(key))
      invalid("key_cache overlaps value_cache, which is a view of it; value must then be NULL, or that view of key");
    const KvCache own = view.bind();
    const KvCache other = keys.bind();
    if (view.scale && (own.first_scale.address != other.first_scale.address ||
                       own.first_scale.value != other.first_scale.value || own.scale_stride != other.scale_stride))
      invalid("value_cache is a view of key_cache, so value_scale must be key_scale or NULL");
  }

  [[nodiscard]] KvWriteCall bind() const {
    expect_addresses({keys.tensor, skipped}, {key, value, slots, keys.scale});
    KvWriteCall bound = call;
    bound.sides[0] = bound.sides[1] = {key.data, key.strides[0], key.strides[1], key.strides[2], keys.bind()};
    bound.sides[1].cache.head_size = 0;
    if (!values) return bound;
    for_each_operand({values->scale}, [](const Tensor& scale) { scale.expect_data(); });
    if (values->is_part_of(keys)) {
      expect_values_of_keys(*values);
    } else if (value) {
      expect_addresses({keys.tensor, values->tensor, skipped}, {key, value, slots, keys.scale, values->scale});
      bound.sides[1] = {value->data, value->strides[0], value->strides[1], value->strides[2], values->bind()};
    } else {
      invalid("value is NULL, but value_cache is no view of key_cache");
    }
    return bound;
  }

  Tensor key;
  std::optional<Tensor> value;
  Tensor slots;
  std::optional<Tensor> skipped;
  CacheTensor keys;
  std::optional<CacheTensor> values;
  KvWriteCall call;  // All but its sides.
};

}  // namespace tw
