// Hopper's asynchronous atoms. Those that write shared memory report their bytes to an mbarrier in that block.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "cuda/copy/cache_policy.cuh"
#include "cuda/copy/layout.h"
#include "cuda/copy/tensor_map.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

// Where a tile starts in a tensor map. A loop keeps one and moves it on, which takes fewer instructions than a new one.
struct MapPlace {
  const CUtensorMap* map;
  int32_t at[4];

  // If the map was made for several tiles, they follow each other in shared memory and along the row.
  __device__ __forceinline__ void load(void* to, Mbarrier& done) const {
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to, map, at, &done.state);
  }

  __device__ __forceinline__ void load(void* to, Mbarrier& done, CachePolicy policy) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;"
        :
        : "r"(shared_address(to)), "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(shared_address(&done)),
          "l"(policy.bits)
        : "memory");
  }

  // Into L2.
  __device__ __forceinline__ void prefetch() const {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.tile [%0, {%1, %2, %3, %4}];"
                 :
                 : "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
  }

  // To the same tile and barrier in each of the cluster's first `blocks` blocks.
  __device__ __forceinline__ void multicast(void* to, Mbarrier& done, int blocks) const {
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, to, map, at, &done.state,
                                    static_cast<uint16_t>((1 << blocks) - 1));
  }
};

// One thread copies whole tiles between global and shared memory. The hardware swizzles, and minds the edges: it
// loads zeros past them, and stores no 16-byte piece that starts past them.
template <typename Tile>
struct TmaAtom {
  static_assert(std::is_same_v<typename Tile::Swizzle, Swizzle128> && Tile::kRowBytes == 128,
                "TiledMatrix describes this layout alone");

  const CUtensorMap& map;
  MapShape shape{};

  [[nodiscard]] __device__ __forceinline__ MapPlace place(Coord at) const {
    static_assert(Tile::kColumns == 1 << 6);
    const int batch = shape.batched ? batch_index() : 0;
    if (shape.fold == Fold::kPanels) return {&map, {0, at.row, at.column >> 6, batch}};
    if (shape.fold == Fold::kHalves) return {&map, {at.column, 0, at.row >> 1, batch}};
    return {&map, {at.column, at.row, 0, batch}};
  }

  __device__ __forceinline__ void prefetch_map() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
  }

  __device__ __forceinline__ void load(Tile to, Coord from, Mbarrier& done) const { place(from).load(to.data, done); }

  // Into L2 alone.
  __device__ __forceinline__ void prefetch(Coord from) const {
    const MapPlace own = place(from);
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.tile [%0, {%1, %2, %3, %4}];"
                 :
                 : "l"(&map), "r"(own.at[0]), "r"(own.at[1]), "r"(own.at[2]), "r"(own.at[3])
                 : "memory");
  }

  // By each thread that wrote a part of a tile, before the barrier that precedes its store.
  __device__ __forceinline__ static void publish_writes() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  __device__ __forceinline__ void store(Tile from, Coord to) const {
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, &map, place(to).at, from.data);
  }

  // Ends a group of this thread's stores.
  __device__ __forceinline__ static void commit_stores() { cuda::ptx::cp_async_bulk_commit_group(); }

  // Returns once at most `kPending` groups still need their shared memory.
  template <int kPending = 0>
  __device__ __forceinline__ static void drain_stores() {
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<kPending>{});
  }
};

// One thread copies contiguous bytes from global to shared memory. Addresses and size are multiples of 16.
struct BulkAtom {
  __device__ __forceinline__ static void load(void* to, const void* from, uint32_t bytes, Mbarrier& done,
                                              CachePolicy policy) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&done)), "l"(policy.bits)
        : "memory");
  }

  // Into L2.
  __device__ __forceinline__ static void prefetch(const void* from, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
  }
};

// Stores four floats from registers into another block of the cluster.
struct ClusterStoreAtom {
  // Both pointers are this block's own.
  __device__ __forceinline__ static void store(int rank, float* to, const float (&values)[4], Mbarrier& done) {
    store(cluster_address(to, rank), values, cluster_address(&done, rank));
  }

  // At two `cluster_address`es.
  __device__ __forceinline__ static void store(uint32_t to, const float (&values)[4], uint32_t done) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 :
                 : "r"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(done)
                 : "memory");
  }
  // The same for one.
  __device__ __forceinline__ static void store(uint32_t to, float value, uint32_t done) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];"
                 :
                 : "r"(to), "f"(value), "r"(done)
                 : "memory");
  }
};

}  // namespace tw::gpu
