// Indices that a kernel reads, and the count of those that it had to pass over.
#pragma once

#include <cstdint>

#include "common/util/portable.h"

namespace tw {

struct Indices {
  const void* data = nullptr;
  int64_t stride = 0;
  bool wide = false;  // int64, else int32.

  [[nodiscard]] TW_HOST_DEVICE int64_t at(int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i * stride] : static_cast<const int32_t*>(data)[i * stride];
  }

  // For those that are an output.
  TW_HOST_DEVICE void store(int64_t i, int32_t value) const {
    if (wide) {
      static_cast<int64_t*>(const_cast<void*>(data))[i * stride] = value;
    } else {
      static_cast<int32_t*>(const_cast<void*>(data))[i * stride] = value;
    }
  }
};

struct Counter {
  void* data = nullptr;  // Null if nobody asks.
  bool wide = false;

  TW_HOST_DEVICE void increment() const {
    if (data == nullptr) return;
    if (wide) {
      increment(static_cast<unsigned long long*>(data));
    } else {
      increment(static_cast<unsigned*>(data));
    }
  }

 private:
  template <typename T>
  TW_HOST_DEVICE static void increment(T* count) {
#ifdef __CUDA_ARCH__
    atomicAdd(count, T{1});
#else
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace tw
