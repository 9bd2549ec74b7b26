// Hopper's synchronisation within a block and within a cluster.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// Relaxed, since a release here would wait for every store in flight: data between blocks goes by mbarriers.
__device__ __forceinline__ void cluster_arrive() { cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed); }
__device__ __forceinline__ void cluster_wait() { cuda::ptx::barrier_cluster_wait(); }

// The address of the same shared variable in another block of the cluster.
__device__ __forceinline__ uint32_t cluster_address(const void* pointer, int rank) {
  uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// A hardware barrier at which warps of different roles meet, each at its own place in the code. NamedBarrier's
// instructions would then have to be the same one for all.
struct RoleBarrier {
  int id;
  int threads;

  __device__ __forceinline__ void sync() const {
    asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
  __device__ __forceinline__ void arrive() const {
    asm volatile("barrier.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
  }
};

// A barrier in shared memory that counts arrivals and the bytes of asynchronous copies.
struct Mbarrier {
  uint64_t state;

  // By one thread: the instruction works on uniform registers, so a warp's lanes would take turns, slowly.
  __device__ __forceinline__ void init(uint32_t arrivals) { cuda::ptx::mbarrier_init(&state, arrivals); }
  // Follows `init`, before the copy engine or another block may use the barrier.
  __device__ __forceinline__ static void publish() {
    cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
  }
  // At a `cluster_address` or this block's `shared_address`. It is predicated, since ptxas serialises wgmmas that are
  // in flight across a branch.
  __device__ __forceinline__ static void arrive_if(bool condition, uint32_t address) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }"
                 :
                 : "r"(address), "r"(static_cast<uint32_t>(condition))
                 : "memory");
  }
  __device__ __forceinline__ void arrive_expecting(uint32_t bytes) {
    cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta, cuda::ptx::space_shared, &state,
                                         bytes);
  }
  // Without arriving.
  __device__ __forceinline__ void expect(uint32_t bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&state)), "r"(bytes)
                 : "memory");
  }
  __device__ __forceinline__ void arrive() { cuda::ptx::mbarrier_arrive(&state); }
  // Counts once this thread's `cp.async` copies have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&state)) : "memory");
  }
  __device__ __forceinline__ void wait(uint32_t parity) {
    while (!cuda::ptx::mbarrier_try_wait_parity(&state, parity)) {
    }
  }
  [[nodiscard]] __device__ __forceinline__ bool has_passed(uint32_t parity) {
    return cuda::ptx::mbarrier_test_wait_parity(&state, parity);
  }
  // For data that another block's threads stored.
  __device__ __forceinline__ void wait_for_cluster(uint32_t parity) {
    while (!cuda::ptx::mbarrier_try_wait_parity(cuda::ptx::sem_acquire, cuda::ptx::scope_cluster, &state, parity)) {
    }
  }
};

}  // namespace tw::gpu
