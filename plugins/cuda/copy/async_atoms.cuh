// Hopper's asynchronous atoms. Each reports its bytes to an mbarrier in the block that receives them.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "cuda/copy/layout.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

// One thread copies a whole tile from global to shared memory. The hardware swizzles, and fills zeros past the edges.
template <typename Tile>
struct TmaAtom {
  static_assert(std::is_same_v<typename Tile::Swizzle, Swizzle128> && Tile::kRowBytes == 128,
                "make_tensor_map describes this layout alone");

  const CUtensorMap* map;

  __device__ __forceinline__ void prefetch_map() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
  }

  __device__ __forceinline__ void load(Tile to, Coord from, Mbarrier& done) const {
    const int32_t coordinates[2] = {from.column, from.row};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to.data, map, coordinates,
                                    &done.state);
  }

  // To the same tile and barrier in each of the cluster's first `blocks` blocks.
  __device__ __forceinline__ void multicast(Tile to, Coord from, Mbarrier& done, int blocks) const {
    const int32_t coordinates[2] = {from.column, from.row};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to.data, map, coordinates,
                                    &done.state, static_cast<uint16_t>((1 << blocks) - 1));
  }
};

// One thread copies contiguous bytes from global to shared memory. Addresses and size are multiples of 16.
class BulkAtom {
 public:
  // Bytes that are read once leave L2 first, and so spare what others will read again.
  __device__ __forceinline__ explicit BulkAtom(bool read_once) {
    if (read_once) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy_));
    }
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
