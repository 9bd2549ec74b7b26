// A finished tile's way from the accumulators to y.
#pragma once

#include "cuda/epilogue/chunk_output.cuh"
#include "cuda/gemm/wgmma_reduce.cuh"

namespace tw::gpu {

template <WgmmaTile kTile, FloatType kType>
class TileOutput {
 public:
  __device__ __forceinline__ TileOutput(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole<kTile> role,
                                        TileIndex tile)
      : p_(p),
        shared_(shared),
        role_(role),
        token_(p.first_token + tile.tokens * kTile.tokens),
        row_(tile.rows * p.schedule.row_blocks * kSlabRows) {}

  __device__ __forceinline__ void write(const Accumulators<kTile>& acc) const {
    const bool reduces = p_.schedule.reduces();
    if (reduces) exchange_partials(shared_, role_, acc);
    wait_for_predecessor();
    if (!p_.direct) {
      finish(acc);
    } else if (reduces) {
      store_reduced();
    } else {
      store_own(acc);
    }
  }

 private:
  static constexpr int kWarps = kTile.consumer_warps();
  static constexpr int kOwnChunks = kTile.blocks * kTile.token_chunks();

  // The `index`th chunk that this block owns.
  [[nodiscard]] __device__ __forceinline__ Chunk reduced_chunk(int index) const {
    const unsigned number = index * p_.schedule.split + cluster_rank();
    return {add_partials(shared_, index), token_ + static_cast<int>(number % kTile.token_chunks()) * kChunkTokens,
            row_ + static_cast<int>(number / kTile.token_chunks()) * kBandRows};
  }

  __device__ __forceinline__ void store_reduced() const {
#pragma unroll 1
    for (int index = role_.warp; index < owned_chunks<kTile>(p_.schedule); index += kWarps) {
      const Chunk chunk = reduced_chunk(index);
      DirectOutput<kType>(p_.epilogue, chunk.token, chunk.row).store(chunk.sums, p_.decode.inverse_range_factor, 0);
    }
  }

  __device__ __forceinline__ void store_own(const Accumulators<kTile>& acc) const {
#pragma unroll
    for (int block = 0; block < kTile.blocks; ++block) {
      const DirectOutput<kType> output(p_.epilogue, token_, row_ + (role_.first_band + block) * kBandRows);
#pragma unroll
      for (int i = 0; i < kTile.token_chunks(); ++i) {
        output.store(acc.chunk(block, i), p_.decode.inverse_range_factor, i * kChunkTokens);
      }
    }
  }

  // Registers cannot be indexed, so each pass picks its two chunks from an unrolled list.
  __device__ __forceinline__ void pick_own(const Accumulators<kTile>& acc, int pass, Chunk (&chunks)[2]) const {
#pragma unroll
    for (int i = 0; i < kOwnChunks; ++i) {
      if (i / 2 == pass) chunks[i % 2].sums = acc.chunk(i % kTile.blocks, i / kTile.blocks);
    }
#pragma unroll
    for (int half = 0; half < min_of(2, kOwnChunks); ++half) {
      const int i = 2 * pass + half;
      chunks[half].token = token_ + i / kTile.blocks * kChunkTokens;
      chunks[half].row = row_ + (role_.first_band + i % kTile.blocks) * kBandRows;
    }
  }

  // The loop stays rolled, so that the kernel holds the whole epilogue once.
  __device__ __forceinline__ void finish(const Accumulators<kTile>& acc) const {
    const bool reduces = p_.schedule.reduces();
    const int owned = owned_chunks<kTile>(p_.schedule);
    const int passes = reduces ? ceil_div(owned - role_.warp, 2 * kWarps) : ceil_div(kOwnChunks, 2);
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      Chunk chunks[2] = {{{}, p_.epilogue.rows, 0}, {{}, p_.epilogue.rows, 0}};
      if (reduces) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int index = role_.warp + (2 * pass + half) * kWarps;
          if (index < owned) chunks[half] = reduced_chunk(index);
        }
      } else {
        pick_own(acc, pass, chunks);
      }
      finish_chunks(p_.epilogue, chunks, p_.decode.inverse_range_factor, shared_.exchange(role_.warp));
    }
  }

  const WgmmaParams& p_;
  WgmmaShared<kTile> shared_;
  WarpRole<kTile> role_;
  int token_;  // The tile's first of each.
  int row_;
};

}  // namespace tw::gpu
