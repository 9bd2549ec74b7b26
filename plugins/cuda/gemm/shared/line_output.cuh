// The output path for many tokens and aligned operands (kRegularPath). Four warps pool their sums in shared memory, so
// that they read the residual and write y in whole cache lines. Each `origin` is a token and a packed weight row.
#pragma once

#include "common/ops/finish_columns.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// A thread's outputs.
struct LinePlace {
  OctetShare share;
  int token;
  int column;

  __device__ __forceinline__ LinePlace(const Epilogue& e, Coord origin)
      : share(line_share(static_cast<int>(threadIdx.x % (4 * kWarpThreads)), e.gated)),
        token(origin.row + share.first_token),
        column((origin.column + share.row) >> (e.gated ? 1 : 0)) {}
};

template <int kTokens, typename Keeps>
__device__ __forceinline__ void finish_lines(const Epilogue& e, LineTile<kTokens> tile, Coord origin, float factor,
                                             const Keeps& keeps) {
  constexpr int kRowsAtOnce = 4;  // With two warps to a scheduler, fewer would leave it waiting on branches.
  const LinePlace own(e, origin);
  const auto products = [&](int token, int skipped) {
    // The swizzle repeats with each step of the tokens.
    const LineTile<kTokens> later{tile.data + (token - own.token) * kSlabRows};
    auto sums = bits_as<Octet>(LineLoad::load(later, 0, {own.share.first_token, own.share.row + skipped}));
#pragma unroll
    for (float& value : sums.at) value *= factor;
    return sums;
  };
  finish_columns<kRowsAtOnce>(e.of_batch(batch_index()), {own.token, origin.row + kTokens, own.share.token_step},
                              own.column, products, keeps);
}

}  // namespace tw::gpu
