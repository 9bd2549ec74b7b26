// The device memory of something packed: the caller's, or else the library's own.
#pragma once

#include "core/context.h"

namespace tw {

class PackedMemory {
 public:
  PackedMemory() = default;
  PackedMemory(const PackedMemory&) = delete;
  PackedMemory& operator=(const PackedMemory&) = delete;
  ~PackedMemory() {
    if (owner_ != nullptr) owner_->release(data_, nullptr);
  }

  // Once, with the attrs' two fields. The context must outlive it.
  void attach(const Context& context, void* memory, uint64_t size, uint64_t needed) {
    constexpr uintptr_t kAlignment = 16;
    if (memory == nullptr) {
      if (size != 0) invalid("attrs.memory is NULL, but attrs.memory_size is ", size);
      checked([&](tw_error* error) { return context.backend->allocate(needed, &memory, error); });
      owner_ = context.backend.get();
    } else if (size < needed) {
      invalid("attrs.memory_size is ", size, ", but this import needs ", needed, " bytes");
    } else if (reinterpret_cast<uintptr_t>(memory) % kAlignment != 0) {
      invalid("attrs.memory is not aligned to ", kAlignment, " bytes");
    }
    data_ = static_cast<uint8_t*>(memory);
  }

  [[nodiscard]] uint8_t* data() const { return data_; }

 private:
  Device* owner_ = nullptr;
  uint8_t* data_ = nullptr;
};

}  // namespace tw
