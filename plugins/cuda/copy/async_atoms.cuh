// Hopper's asynchronous atoms. Those that write shared memory report their bytes to an mbarrier in that block.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "cuda/copy/layout.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

// One thread copies whole tiles between global and shared memory. The hardware swizzles, and minds the edges: it
// loads zeros past them, and stores no 16-byte piece that starts past them.
template <typename Tile>
struct TmaAtom {
  static_assert(std::is_same_v<typename Tile::Swizzle, Swizzle128> && Tile::kRowBytes == 128,
                "make_tensor_map describes this layout alone");

  const CUtensorMap& map;

  __device__ __forceinline__ void prefetch_map() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
  }

  // If the map was made for several `tiles`, they follow each other in shared memory and along the row.
  __device__ __forceinline__ void load(Tile to, Coord from, int tiles, Mbarrier& done) const {
    const bool folded = tiles > 1;
    const int32_t coordinates[3] = {folded ? 0 : from.column, from.row, folded ? from.column >> 6 : 0};
    static_assert(Tile::kColumns == 1 << 6);
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to.data, &map, coordinates,
                                    &done.state);
  }

  // To the same tile and barrier in each of the cluster's first `blocks` blocks.
  __device__ __forceinline__ void multicast(Tile to, Coord from, Mbarrier& done, int blocks) const {
    const int32_t coordinates[3] = {from.column, from.row, 0};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to.data, &map, coordinates,
                                    &done.state, static_cast<uint16_t>((1 << blocks) - 1));
  }

  // By each thread that wrote a part of a tile, before the barrier that precedes its store.
  __device__ __forceinline__ static void publish_writes() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  __device__ __forceinline__ void store(Tile from, Coord to) const {
    const int32_t coordinates[3] = {to.column, to.row, 0};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, &map, coordinates, from.data);
  }

  // Returns once this thread's stores no longer need their shared memory.
  __device__ __forceinline__ static void drain_stores() {
    cuda::ptx::cp_async_bulk_commit_group();
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{});
  }
};

// One thread copies contiguous bytes from global to shared memory. Addresses and size are multiples of 16.
class BulkAtom {
 public:
  // Bytes that are read once leave L2 first, and so spare what others will read again.
  __device__ __forceinline__ explicit BulkAtom(bool read_once) {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy_));
    if (read_once) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
  }

  __device__ __forceinline__ void load(void* to, const void* from, uint32_t bytes, Mbarrier& done) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&done)), "l"(policy_)
        : "memory");
  }

 private:
  uint64_t policy_ = 0;
};

// Stores four floats from registers into another block of the cluster. Both pointers are this block's own.
struct ClusterStoreAtom {
  __device__ __forceinline__ static void store(int rank, float* to, const float (&values)[4], Mbarrier& done) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(cluster_address(to, rank)), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
                   "r"(cluster_address(&done, rank))
                 : "memory");
  }
};

}  // namespace tw::gpu
