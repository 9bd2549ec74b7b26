// Copies from global to shared memory that run while a thread does other work.
#pragma once

#include <type_traits>

#include "cuda/copy/tiled_copy.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// From global to shared memory.
template <typename Word>
  requires(sizeof(Word) == 4)
__device__ __forceinline__ void start_word_copy(const Word* from, Word* to) {
  if constexpr (kHas<Feature::kAsyncCopy>) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
  } else {
    *to = *from;
  }
}

enum class CacheMode : uint8_t {
  kAllLevels,  // For 4, 8 or 16 bytes.
  kL2Only      // For 16.
};

// By `cp.async`, from sm_80 on. Copies end in groups, and any number of groups may be in flight.
template <typename Copy,
          CacheMode kMode = sizeof(typename Copy::Atom::Value) == 16 ? CacheMode::kL2Only : CacheMode::kAllLevels>
struct AsyncTransfer {
  // Atoms past the source's edge become zeros. It may be started in several parts.
  template <typename From, typename To>
  __device__ __forceinline__ void start(const From& from, const To& to, int thread, int part = 0, int parts = 1) {
    constexpr int kBytes = sizeof(typename Copy::Atom::Value);
#pragma unroll
    for (int value = 0; value < Copy::kValues; ++value) {
      if (value * parts / Copy::kValues != part) continue;
      const uint32_t address = shared_address(Copy::address(to, thread, value));
      const void* source = Copy::address(from, thread, value);
      const int bytes = Copy::exists(from, thread, value) ? kBytes : 0;
      if constexpr (kMode == CacheMode::kL2Only) {
        static_assert(kBytes == 16);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(bytes)
                     : "memory");
      } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(address), "l"(source), "r"(bytes),
                     "n"(kBytes)
                     : "memory");
      }
    }
  }

  template <typename To>
  __device__ __forceinline__ void land(const To& /*to*/, int /*thread*/) const {}

  __device__ __forceinline__ static void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  // Returns once at most `kPending` of this thread's groups are in flight.
  template <int kPending>
  __device__ __forceinline__ static void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  }
};

// Through registers, on any GPU. One copy is in flight, from `start` until `land`.
template <typename Copy>
class StagedTransfer {
 public:
  template <typename From, typename To>
  __device__ __forceinline__ void start(const From& from, const To& /*to*/, int thread) {
    fragment_ = Copy::load(from, thread);
  }

  template <typename To>
  __device__ __forceinline__ void land(const To& to, int thread) const {
    Copy::store(to, thread, fragment_);
  }

  __device__ __forceinline__ static void commit() {}
  template <int kPending>
  __device__ __forceinline__ static void wait() {
    static_assert(kPending == 0);
  }

 private:
  typename Copy::Fragment fragment_;
};

// The best that this architecture has.
template <typename Copy>
using Transfer = std::conditional_t<kHas<Feature::kAsyncCopy>, AsyncTransfer<Copy>, StagedTransfer<Copy>>;

}  // namespace tw::gpu
