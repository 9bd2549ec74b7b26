#include "core/cpu_memory.h"

#include <atomic>
#include <map>
#include <mutex>

namespace tw {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<uintptr_t, uint64_t> sizes;
};

// It is never destroyed, since memory may be freed while the process exits.
Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

std::atomic<bool> any_added = false;  // Spares every other program the lock.

}  // namespace

void add_device_memory(const void* memory, uint64_t size) {
  const std::scoped_lock lock(allocations().mutex);
  allocations().sizes[reinterpret_cast<uintptr_t>(memory)] = size;
  any_added = true;
}

void remove_device_memory(const void* memory) {
  if (!any_added) return;
  const std::scoped_lock lock(allocations().mutex);
  allocations().sizes.erase(reinterpret_cast<uintptr_t>(memory));
}

bool is_device_memory(const void* address) {
  if (!any_added) return false;
  const std::scoped_lock lock(allocations().mutex);
  const auto& sizes = allocations().sizes;
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto next = sizes.upper_bound(at);
  return next != sizes.begin() && at - std::prev(next)->first < std::prev(next)->second;
}

}  // namespace tw
