// The Hopper GEMM's output path for up to 16 tokens. Such a kernel is bound by latency, so every address is worked out
// before the main loop, and little is left to do after the last MMA.
#pragma once

#include "cuda/gemm/hopper/reduce.cuh"
#include "cuda/gemm/shared/pair_output.cuh"

namespace tw::gpu {

// A consumer warp's part. If K is divided, it finishes one chunk at most.
template <WgmmaTile kTile>
class LightOutput {
  static constexpr int kChunks = kTile.token_chunks();

 public:
  __device__ __forceinline__ LightOutput(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role,
                                         TileOrigin origin, float factor)
      : LightOutput(p, shared, origin, factor,
                    p.schedule.reduces()
                        ? owned_share(shared, role)
                        : ChunkShare{shared.partials(0), role.band * kChunks, (role.band + 1) * kChunks}) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      routes_[i] = {shared, role, i};
      routes_[i].to = kept(routes_[i].to);
      routes_[i].arrived = kept(routes_[i].arrived);
    }
  }

  __device__ __forceinline__ void write(const Accumulators<kTile>& acc) const {
    const auto addends = pairs_.fetch();
    float sums[4 * kChunks];
#pragma unroll
    for (int i = 0; i < 4 * kChunks; ++i) sums[i] = acc.chunk(i / 4).at[i % 4];
    if (parts_ != 1) {
#pragma unroll
      for (int i = 0; i < kChunks; ++i) routes_[i].send(acc.chunk(i));
      await_partials(shared_);
      const ChunkSums total = add_parts();
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = total.at[i];
    }
    pairs_.finish(sums, addends);
  }

 private:
  __device__ __forceinline__ LightOutput(const WgmmaParams& p, WgmmaShared<kTile> shared, TileOrigin origin,
                                         float factor, ChunkShare share)
      : shared_(shared),
        pairs_(p.epilogue, p.adds,
               {origin.token + (share.number & (kChunks - 1)) * kChunkTokens,
                origin.row + quotient(share.number, kChunks) * kBandRows},
               share.end - share.number, factor),
        first_part_(kept(shared_address(ChunkTile{share.first}.address(ChunkCopy::coord(lane_index(), 0))) -
                         shared_address(shared.base))),
        parts_(warp_uniform(share.number < share.end ? p.schedule.partial_sums() : 0)) {}

  // In the order of StoredChunks.
  [[nodiscard]] __device__ __forceinline__ ChunkSums add_parts() const {
    constexpr int kAtOnce = 4;
    // From an offset, since nvcc 13.0 never finishes if the pointer is made from a shared address.
    const auto* parts = reinterpret_cast<const float*>(shared_.base + first_part_);
    ChunkSums total{};
#pragma unroll 1
    for (int first = 0; first < parts_; first += kAtOnce) {
#pragma unroll
      for (int part = first; part < first + kAtOnce; ++part) {
        const ChunkSums more = ChunkCopy::Atom::load(parts + min_of(part, parts_ - 1) * kChunkFloats);
#pragma unroll
        for (int i = 0; i < 4; ++i) total.at[i] += part < parts_ ? more.at[i] : 0;
      }
    }
    return total;
  }

  WgmmaShared<kTile> shared_;
  PairOutput<kChunks> pairs_;
  PartialRoute routes_[kChunks];
  uint32_t first_part_;  // This thread's, in bytes into shared memory.
  int parts_;            // Of its chunk; 0 if it has none.
};

// Stands in for it in a larger tile.
struct NoLightOutput {
  template <typename... Unused>
  __device__ __forceinline__ explicit NoLightOutput(const Unused&... /*unused*/) {}
};

}  // namespace tw::gpu
