// A chunk is one warp's sums for 16 weight rows x 8 tokens, the unit in which results leave the accumulators.
// A thread has a pair of neighbouring rows for two neighbouring tokens.
#pragma once

#include "cuda/mma/band_layout.h"

namespace tw::gpu {

// In shared memory a tile row is a pair of weight rows, token by token. The swizzle keeps pairs 0 to 3 and 4 to 7,
// which are read together, in different banks.
using ChunkTile = SharedTile<float, kBandRows / 2, 2 * kChunkTokens, Swizzle<1, 6, 8>>;
inline constexpr int kChunkFloats = ChunkTile::kRows * ChunkTile::kColumns;

// As the accumulators hold it: the first token's two rows, then the second's.
using ChunkCopy = TiledCopy<VectorAtom<float, 4>, Layout<8, 4>>;
using ChunkSums = ChunkCopy::Atom::Value;

// An MMA's rows r and r + 8 are the weight's rows 2r and 2r + 1.
TW_HOST_DEVICE constexpr ChunkSums chunk_from_mma(const float* sums) { return {{sums[0], sums[2], sums[1], sums[3]}}; }

// Where they are the weight's rows r and r + 8, two shuffles give each thread its pair of neighbours.
struct PairExchange {
  bool sends_high_first;
  bool gets_odd_first;
  int first_source;  // The second is the lane of the neighbouring row.

  TW_HOST_DEVICE constexpr explicit PairExchange(int lane)
      : sends_high_first((lane & 4) != 0),
        gets_odd_first(lane >= 16),
        first_source((lane & 12) * 2 + (lane & 16) / 4 + lane % 4) {}

  [[nodiscard]] TW_HOST_DEVICE constexpr int source(int shuffle) const { return first_source ^ 4 * shuffle; }
};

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

// Four bands' sums side by side: a row for each token, from which eight threads write one line of a 16-bit y. The
// first swizzle spreads the tokens that a warp stores together, and the second the threads that read one.
template <int kTokens>
using LineTile = SharedTile<float, kTokens, kSlabRows, Swizzles<Swizzle<2, 5, 9>, Swizzle<1, 4, 7>>>;
using LineStore = TiledCopy<VectorAtom<float, 2>, Layout<4, 8, Order::kColumnMajor>, Layout<2, 1>>;
// For a thread that has the rows r and r + 8: one of them.
using LineStoreApart = TiledCopy<VectorAtom<float, 1>, Layout<4, 8, Order::kColumnMajor>, Layout<2, 1>>;
using LineLoad = TiledCopy<VectorAtom<float, 4>, Layout<1, 1>, Layout<1, 2>>;

// A thread's outputs, among the 128 that share a LineTile.
TW_HOST_DEVICE constexpr OctetShare line_share(int thread, bool gated) {
  return gated ? OctetShare{thread % 4 * 16, thread / 4, 32} : OctetShare{thread % 8 * 8, thread / 8, 16};
}

}  // namespace tw::gpu
