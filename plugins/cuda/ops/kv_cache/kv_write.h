// The kernel of the KV-cache write. A thread takes one run of a head's elements, from the key and from the value.
#pragma once

#include "common/ops/kv_write.h"

namespace tw::gpu {

inline constexpr int kMaxKvWriteThreads = 256;

// The grid is (blocks for a token's runs, groups of tokens).
struct KvWriteParams {
  int32_t first_token;
  int32_t token_shift;  // 2^this neighbouring threads take the same run of a group's tokens.
  int32_t head_runs;
  bool deals_values;  // A head's threads take its value's elements in turn.
  KvWriteCall call;
};

const void* kv_write_kernel(CacheConversion conversion);

}  // namespace tw::gpu
