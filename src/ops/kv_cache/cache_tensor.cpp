#include "ops/kv_cache/cache_tensor.h"

#include <bit>
#include <cmath>

#include "core/size_limits.h"
#include "core/structs.h"

namespace tw {
namespace {

constexpr int kChunkBytes = 16;

// Which dimension is which, after the blocks'.
struct Order {
  int position;
  int head;
  int element;
  const char* meaning;
};

Order order_of(CacheOf contents, int64_t layout) {
  if (layout == TW_KV_NHD) return {1, 2, 3, "[blocks, B, H, D]"};
  if (layout == TW_KV_HND) return {2, 1, 3, "[blocks, H, B, D]"};
  return contents == CacheOf::kKeys ? Order{3, 1, 4, "[blocks, H, D / x, B, x]"} : Order{3, 1, 2, "[blocks, H, D, B]"};
}

CacheType type_of(const Tensor& cache) {
  if (cache.is(TW_TYPE_FLOAT8_E4M3, 8)) return CacheType::kE4m3;
  if (cache.is(TW_TYPE_FLOAT8_E5M2, 8)) return CacheType::kE5m2;
  if (!cache.is_float()) cache.refuse_type("float16, bfloat16, float32, float8_e4m3fn or float8_e5m2");
  return cache_of(cache.float_type());
}

}  // namespace

CacheTensor::CacheTensor(CacheOf contents, const tw_tensor* cache, const tw_tensor* given_scale, int64_t layout,
                         tw_device device)
    : tensor(read_tensor(cache, contents == CacheOf::kKeys ? "key_cache" : "value_cache")),
      scale(read_optional_tensor(given_scale, contents == CacheOf::kKeys ? "key_scale" : "value_scale")),
      type(type_of(tensor)) {
  tensor.expect_device(device);
  read_layout(contents, layout);
  check_scale(device);
}

void CacheTensor::read_layout(CacheOf contents, int64_t layout) {
  const Order order = order_of(contents, layout);
  const bool in_chunks = layout == TW_KV_SPLIT && contents == CacheOf::kKeys;
  const auto& shape = tensor.shape;
  const auto refuse = [&](tw_status status, const auto&... reason) {
    fail(status, tensor.name, " has shape ", tensor.shape_text(), "; expected ", order.meaning, reason...);
  };
  if (tensor.ndim != (in_chunks ? 5 : 4)) refuse(TW_ERROR_INVALID);
  const int chunk = kChunkBytes / tensor.element_size();
  if (in_chunks && shape[order.element] != chunk) refuse(TW_ERROR_INVALID, " with x = ", chunk);
  blocks = shape[0];
  block_size = shape[order.position];
  heads = shape[order.head];
  head_size = in_chunks ? shape[2] * chunk : shape[order.element];
  if (block_size < 1 || heads < 1 || head_size < 1) refuse(TW_ERROR_INVALID, " with B, H and D of at least 1");
  if (block_size > kMaxM || heads * head_size > kMaxN)
    refuse(TW_ERROR_UNSUPPORTED, " with B up to 2^30 and H x D up to 2^24");
  strides_ = {.data = tensor.data,
              .block_stride = tensor.strides[0],
              .position_stride = tensor.strides[order.position],
              .head_stride = tensor.strides[order.head],
              .element_stride = tensor.strides[order.element],
              .head_size = static_cast<int32_t>(head_size)};
  if (!in_chunks) return;
  strides_.chunk_stride = tensor.strides[2];
  strides_.chunk_shift = std::countr_zero(static_cast<unsigned>(chunk));
}

void CacheTensor::check_scale(tw_device device) const {
  if (!scale) return;
  if (!is_float8(type)) invalid(scale->name, " is set, but ", tensor.name, " is not FP8, and so has no scale");
  if (!scale->is(TW_TYPE_FLOAT, 32)) scale->refuse_type("float32");
  if (scale->elements == 1) {
    scale->expect_host_or_device(device);
  } else {
    scale->expect_shape({heads}, "one element or [H]");
    scale->expect_device(device);
  }
}

void CacheTensor::expect_like(const CacheTensor& other) const {
  tensor.expect_type(other.tensor.dtype, "key_cache has");
  if (blocks == other.blocks && block_size == other.block_size && heads == other.heads) return;
  invalid(tensor.name, " has ", blocks, " blocks of ", block_size, " tokens and ", heads, " heads, but ",
          other.tensor.name, " has ", other.blocks, " of ", other.block_size, " and ", other.heads);
}

bool CacheTensor::is_part_of(const CacheTensor& other) const {
  return tensor.data != nullptr && tensor.starts_like(other.tensor) && head_size <= other.head_size;
}

KvCache CacheTensor::bind() const {
  KvCache cache = strides_;
  if (!scale) return cache;
  if (scale->elements > 1) {
    cache.first_scale.address = reinterpret_cast<const float*>(scale->data);
    cache.scale_stride = scale->strides[0];
    return cache;
  }
  cache.first_scale = scale->scalar<float>();
  const float value = cache.first_scale.value;
  if (scale->is_read_by_host() && (!std::isfinite(value) || value <= 0))
    invalid(scale->name, " is ", value, "; expected a finite number above 0");
  return cache;
}

}  // namespace tw
