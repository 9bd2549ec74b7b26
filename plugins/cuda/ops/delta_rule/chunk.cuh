// A prepared chunk in shared memory, and its products on the tensor cores.
//
// Let D[i][j] be the decay from after token j through token i, and g[i] that from the chunk's start through i. With the
// state S from before the chunk, and a row for each token, the rule comes to:
//
//   U  = Solve (V - g K S)           Solve  = D * ((I + beta tril(K K^T, -1))^-1 beta), elementwise
//   Y  = g Q S + Scores U            Scores = D * tril(Q K^T)
//   S' = g[last] S + K^T (D[last] U)
#pragma once

#include "cuda/mma/matrix_copy.cuh"
#include "cuda/ops/delta_rule/params.h"
#include "cuda/ptx/mma.cuh"

namespace tw::gpu {

inline constexpr int kMmaSide = 16;
inline constexpr int kTokenSteps = kDeltaChunk / kMmaSide;
inline constexpr int kKeySteps = kChunkKeySize / kMmaSide;

using PreparedTile = PanelTile<kDeltaChunk, kPreparedColumns>;

// A warp's 16 x 16 sums. A thread has two neighbouring columns of rows g and g + 8 in each half, where g is lane / 4.
struct Square {
  float halves[2][4];

  // Calls `visit(sum, which of the thread's two rows, its column in the square)`.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(halves[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + lane_index() % 4 * 2 + i % 2);
  }

  // Rounds it into the first factor of a further product.
  __device__ __forceinline__ void round_into(uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      a[i] = pack_pair<ValueType::kF16>(halves[i / 2][i % 2 * 2], halves[i / 2][i % 2 * 2 + 1]);
  }

  // Adds a times the transpose of the tile's square at `origin`.
  __device__ __forceinline__ void add_by_rows(const uint32_t (&a)[4], PreparedTile tile, Coord origin) {
    uint32_t b[4];
    MatrixCopy<FragmentWideB>::load(tile, origin, b);
    add(a, b);
  }

  // Adds a times that square itself.
  __device__ __forceinline__ void add_by_columns(const uint32_t (&a)[4], PreparedTile tile, Coord origin) {
    uint32_t b[4];
    MatrixCopy<FragmentA>::load_transposed(tile, origin, b);
    add(a, b);
  }

 private:
  __device__ __forceinline__ void add(const uint32_t (&a)[4], const uint32_t (&b)[4]) {
    mma<ComputeType::kF16>(halves[0], a, b[0], b[1]);
    mma<ComputeType::kF16>(halves[1], a, b[2], b[3]);
  }
};

}  // namespace tw::gpu
