// Divides a run's workspace.
#pragma once

#include <utility>

#include "common/interface/plugin.h"
#include "cuda/ops/attention/params.h"

namespace tw::gpu {

// Hands out aligned parts of the workspace. Without one, it only measures them.
class Workspace {
 public:
  explicit Workspace(void* base = nullptr) : base_(static_cast<uint8_t*>(base)) {}

  template <typename T>
  T* take(int64_t count) {
    const int64_t first = std::exchange(size_, size_ + round_up<int64_t>(count * sizeof(T), kWorkspaceAlignment));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + first);
  }
  Partials take_partials(int slots, int rows, int value_size) {
    const int size = round_up(value_size, 4);
    return {take<Piece>(slots),
            take<float>(int64_t{slots} * rows),
            take<float>(int64_t{slots} * rows * size),
            slots,
            rows,
            size};
  }
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  uint8_t* base_;
  int64_t size_ = 0;
};

}  // namespace tw::gpu
