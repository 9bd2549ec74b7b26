// Validates a paged cache of keys or values, and finds its strides.
#pragma once

#include "common/ops/kv_cache.h"
#include "core/tensor.h"

namespace tw {

enum class CacheOf : uint8_t { kKeys, kValues };

struct CacheTensor {
  // Checks shapes, types and devices, but not addresses, which a plan does not have yet.
  CacheTensor(CacheOf contents, const tw_tensor* cache, const tw_tensor* given_scale, int64_t layout, tw_device device);

  // That the other cache has the same blocks, heads and type.
  void expect_like(const CacheTensor& other) const;
  // Whether its heads are the first elements of the other cache's. Only a run can tell.
  [[nodiscard]] bool is_part_of(const CacheTensor& other) const;
  // Reads a scale that is in host memory.
  [[nodiscard]] KvCache bind() const;

  Tensor tensor;
  std::optional<Tensor> scale;
  CacheType type;
  int64_t blocks = 0;
  int64_t block_size = 0;
  int64_t heads = 0;
  int64_t head_size = 0;

 private:
  void read_layout(CacheOf contents, int64_t layout);
  void check_scale(tw_device device) const;

  KvCache strides_;
};

}  // namespace tw
