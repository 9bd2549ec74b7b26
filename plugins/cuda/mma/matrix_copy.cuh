// Moves an MMA's fragment between shared memory and a warp's registers. The copy follows from the fragment's layout.
#pragma once

#include "cuda/mma/fragment_layout.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Four 8 x 8 matrices. Each lane gives the address of one row.
__device__ __forceinline__ void load_matrices(const void* row, uint32_t (&r)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(row))
               : "memory");
}

// The inverse. Without stmatrix, each lane's row must follow the last lane's.
__device__ __forceinline__ void store_matrices(void* row, const uint32_t (&r)[4]) {
  if constexpr (kHas<Feature::kMatrixStore>) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
                 :
                 : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(shared_address(row))
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) static_cast<uint32_t*>(row)[i * kWarpThreads - 3 * lane_index()] = r[i];
  }
}

template <typename Fragment>
struct MatrixCopy {
  template <typename Tile>
  __device__ __forceinline__ static void load(const Tile& tile, Coord origin, uint32_t (&r)[4],
                                              int lane = lane_index()) {
    load_matrices(tile.address(matrix_row<Fragment>(lane), origin), r);
  }

  // Transposes each register's 8 x 8 matrix on the way.
  template <typename Tile>
  __device__ __forceinline__ static void load_transposed(const Tile& tile, Coord origin, uint32_t (&r)[4]) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(tile.address(matrix_row<Fragment>(lane_index()), origin)))
                 : "memory");
  }

  template <typename Tile>
  __device__ __forceinline__ static void store(const Tile& tile, Coord origin, const uint32_t (&r)[4]) {
    if constexpr (kHas<Feature::kMatrixStore>) {
      store_matrices(tile.address(matrix_row<Fragment>(lane_index()), origin), r);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        *reinterpret_cast<uint32_t*>(tile.address(Fragment::coord(lane_index(), 0), origin + Fragment::coord(0, i))) =
            r[i];
    }
  }

  // Transposes each register's 8 x 8 matrix on the way. From sm_90 on.
  template <typename Tile>
  __device__ __forceinline__ static void store_transposed(const Tile& tile, Coord origin, const uint32_t (&r)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};"
                 :
                 : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]),
                   "r"(shared_address(tile.address(matrix_row<Fragment>(lane_index()), origin)))
                 : "memory");
  }
};

}  // namespace tw::gpu
