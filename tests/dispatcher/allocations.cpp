// Counts at malloc, since the library and its plugins each have an `operator new` of their own.
#include "dispatcher/allocations.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {
std::atomic<uint64_t> requested;
}

uint64_t test::bytes_requested() { return requested; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {
#ifdef TW_SANITIZE

// A sanitizer has replaced malloc already, and calls this.
void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t size) { requested += size; }

#ifdef __SANITIZE_THREAD__
int __interceptor_posix_memalign(void** memory, size_t alignment, size_t size);

// TSan's own does not call the hook.
int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  requested += size;
  return __interceptor_posix_memalign(memory, alignment, size);
}
#endif

#else

void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  requested += size;
  return __libc_malloc(size);
}

int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  requested += size;
  void* found = __libc_memalign(alignment, size);
  if (found == nullptr) return ENOMEM;
  *memory = found;
  return 0;
}

#endif
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
