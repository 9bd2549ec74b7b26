#pragma once

#include <cstdint>

namespace tw::gpu {

// How long L2 keeps what a copy reads. Bytes that are read once leave first, and so spare what others will read again.
struct CachePolicy {
  uint64_t bits = 0;

  __device__ __forceinline__ explicit CachePolicy(bool read_once) {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(bits));
    if (read_once) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(bits));
  }
};

}  // namespace tw::gpu
