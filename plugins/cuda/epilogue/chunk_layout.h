// A chunk is one warp's sums for 16 weight rows x 8 tokens, the unit in which results leave the accumulators.
// A thread has a pair of neighbouring rows for two neighbouring tokens.
#pragma once

#include "common/weight_layout.h"
#include "cuda/copy/tiled_copy.h"

namespace tw::gpu {

inline constexpr int kChunkTokens = 8;

// In shared memory a tile row is a pair of weight rows, token by token. The swizzle keeps pairs 0 to 3 and 4 to 7,
// which are read together, in different banks.
using ChunkTile = SharedTile<float, kBandRows / 2, 2 * kChunkTokens, Swizzle<1, 6, 8>>;
inline constexpr int kChunkFloats = ChunkTile::kRows * ChunkTile::kColumns;

// As the accumulators hold it: the first token's two rows, then the second's.
using ChunkCopy = TiledCopy<VectorAtom<float, 4>, Layout<8, 4>>;
using ChunkSums = ChunkCopy::Atom::Value;

// An MMA's rows r and r + 8 are the weight's rows 2r and 2r + 1.
TW_HOST_DEVICE constexpr ChunkSums chunk_from_mma(const float* sums) { return {{sums[0], sums[2], sums[1], sums[3]}}; }

// As the epilogue wants it: a thread for each token, with eight weight rows.
using OctetCopy = TiledCopy<VectorAtom<float, 2>, Layout<1, kChunkTokens>, Layout<4, 1>>;

// A lane's outputs in a band. Eight of them take half its rows, or all if they are gated.
struct OctetShare {
  int row;
  int first_token;
  int token_step;
};

TW_HOST_DEVICE constexpr OctetShare octet_share(int lane, bool gated) {
  return gated ? OctetShare{0, lane, 32} : OctetShare{lane & 8, lane / 16 * kChunkTokens + lane % kChunkTokens, 16};
}

// From the accumulators into a 16-bit tile whose rows are tokens.
using RoundedCopy = TiledCopy<VectorAtom<uint16_t, 2>, Layout<4, 8, Order::kColumnMajor>, Layout<2, 1>>;

}  // namespace tw::gpu
