// The epilogue of the Hopper GEMM: it takes a finished tile from the accumulators to y. The host has chosen the
// quickest output path that has every feature that the run needs (gemm/shared/output_paths.h).
#pragma once

#include <cuda/std/optional>

#include "cuda/gemm/hopper/light_output.cuh"
#include "cuda/gemm/hopper/reduce.cuh"
#include "cuda/gemm/shared/chunk_output.cuh"
#include "cuda/gemm/shared/line_output.cuh"

namespace tw::gpu {

// A consumer warp's part.
template <WgmmaTile kTile>
class TileOutput {
 public:
  // Made before the tile is multiplied.
  __device__ __forceinline__ TileOutput(const WgmmaParams& p, WgmmaShared<kTile> shared, WarpRole role, TileIndex tile)
      : p_(p), shared_(shared), role_(role), origin_(origin_of<kTile>(p, tile)) {
    if (!kTile.has_plain_paths() || p.path == OutputPath::kLight) light_.emplace(p, shared, role, origin_, factor());
    if (p.adds) prefetch_addends(p_.epilogue, origin_.token, p_.residual_slab < 0 ? kTile.tokens : 0, own_row());
  }

  // For a dense weight whose rows were scaled.
  __device__ __forceinline__ void restore_range(Accumulators<kTile>& acc) const {
    if (p_.dense_factors.data == nullptr) return;
    const int row = own_row() - p_.first_row + lane_index() / 4;
    const float factors[2] = {p_.dense_factors.at(batch_index(), row), p_.dense_factors.at(batch_index(), row + 8)};
#pragma unroll
    for (int i = 0; i < kTile.tokens / 2; ++i) acc.sums[i] *= factors[i / 2 % 2];
  }

  __device__ __forceinline__ void write(Accumulators<kTile>& acc, RingPosition& position) const {
    if constexpr (kTile.finishes_in_pairs()) {
      if (p_.path == OutputPath::kLight) {
        light_->write(acc);
        return;
      }
    }
    const bool reduces = p_.schedule.reduces();
    if (reduces) exchange_partials(shared_, role_, acc);
    wait_for_predecessor();
    if (!kTile.has_plain_paths() || p_.path == OutputPath::kGeneral) {
      finish(acc, position);
    } else if (kTile.finishes_in_lines() && p_.path == OutputPath::kRegular) {
      finish_regular(acc, position);
    } else if (reduces) {
      for_each_run(owned_share(shared_, role_),
                   [&](const StoredChunks& chunks) { store_chunks<kTile.compute>(p_.epilogue, chunks, factor()); });
    } else if constexpr (kTile.stages_output()) {
      stage_rounded(acc, position);
    } else {
      const PlainEpilogue<kTile.compute> epilogue(p_.epilogue, own_row(), factor());
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        epilogue.store(acc.chunk(i), output_window(p_.epilogue, origin_.token, own_row()), {i * kChunkTokens, 0});
      }
    }
  }

 private:
  using Panel = typename WgmmaShared<kTile>::XPanel;
  static constexpr int kChunks = kTile.token_chunks();  // In a band.
  // A stage's x holds a warpgroup's sums in FP32 at once or, if it is one panel, in two halves.
  static constexpr int kRounds = 2 / kTile.panels();
  static constexpr int kRoundChunks = kChunks / kRounds;
  static_assert(kRoundChunks > 0);

  [[nodiscard]] __device__ __forceinline__ float factor() const {
    return kTile.is_dense() || kTile.is_a8() ? 1 : p_.decode.inverse_range_factor;
  }
  [[nodiscard]] __device__ __forceinline__ int own_row() const { return origin_.row + role_.band * kBandRows; }

  // Cuts a share where it passes from one band to the next.
  template <typename Visit>
  __device__ __forceinline__ void for_each_run(ChunkShare share, const Visit& visit) const {
    const int parts = p_.schedule.partial_sums();
#pragma unroll 1
    while (share.number < share.end) {
      const int band = quotient(share.number, kChunks);
      const int skipped = share.number - band * kChunks;
      const int count = min_of(kChunks - skipped, share.end - share.number);
      visit(StoredChunks{share.first, count, parts, origin_.token + skipped * kChunkTokens,
                         origin_.row + band * kBandRows});
      share.first += count * parts * kChunkFloats;
      share.number += count;
    }
  }

  // Steps over `count` of the tile's output stages, which other warpgroups use.
  __device__ __forceinline__ void pass_stages(int count, RingPosition& position) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      shared_.barriers().pipeline.wait_until_full(position);
      shared_.releaser().release(position.stage);
      position.advance(p_.schedule.stages);
    }
  }

  // Returns this warpgroup's output stage, which is the tile's `index`th.
  __device__ __forceinline__ int take_stage(int index, RingPosition& position) const {
    pass_stages(index, position);
    shared_.barriers().pipeline.wait_until_full(position);
    const int stage = position.stage;
    position.advance(p_.schedule.stages);
    return stage;
  }

  __device__ __forceinline__ void stage_rounded(const Accumulators<kTile>& acc, RingPosition& position) const {
    // The swizzle repeats every eight tokens, so each chunk's address is the first one's plus a constant.
    using Chunks = SharedTile<uint16_t, 2 * kChunkTokens, Panel::kColumns, typename Panel::Swizzle>;
    const PlainEpilogue<kTile.compute, kTile.is_dense()> epilogue(p_.epilogue, own_row(), factor());
    const int index = role_.group() / kTile.panels();
    const int stage = take_stage(index, position);
    const Panel panel = shared_.x(stage, role_.group() % kTile.panels());
#pragma unroll
    for (int i = 0; i < kChunks; i += kTile.is_dense() ? 2 : 1) {
      const Chunks to{panel.address({i * kChunkTokens, 0})};
      if constexpr (kTile.is_dense()) {
        epilogue.store_apart(acc.sums + 4 * i, to, {0, role_.band_in_slab() * kBandRows});
      } else {
        epilogue.store(acc.chunk(i), to, {0, role_.band_in_slab() * kBandRows});
      }
    }
    TmaAtom<Panel>::publish_writes();
    shared_.output_staged(role_.group()).sync();
    if (role_.band_in_slab() != 0) shared_.releaser().release(stage);  // `store_staged` stands in for the first warp.
    pass_stages(p_.output_stages - index - 1, position);
  }

  // Ends this warp's use of the stage that it took for sums in FP32.
  __device__ __forceinline__ void return_stage(int stage, RingPosition& position) const {
    TmaAtom<Panel>::publish_writes();  // The copy engine writes here next.
    shared_.releaser().release(stage);
    pass_stages(shared_.groups() - role_.group() - 1, position);
  }

  // Both sources meet in one loop, so that the kernel holds the whole epilogue once.
  __device__ __forceinline__ void finish(Accumulators<kTile>& acc, RingPosition& position) const {
    const bool reduces = p_.schedule.reduces();
    const int stage = reduces ? 0 : take_stage(role_.group(), position);
#pragma unroll 1
    for (int round = 0; round < (reduces ? 1 : kRounds); ++round) {
      ChunkShare share = owned_share(shared_, role_);
      if (!reduces) {
        const int number = role_.band * kChunks + round * kRoundChunks;
        share = {
            reinterpret_cast<float*>(shared_.x(stage, 0).data) + role_.band_in_slab() * kRoundChunks * kChunkFloats,
            number, number + kRoundChunks};
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kRoundChunks; ++i)
          ChunkCopy::store(ChunkTile{share.first + i * kChunkFloats}, lane_index(), {acc.chunk(i)});
        __syncwarp();
      }
      acc.advance_half();
      for_each_run(share, [&](const StoredChunks& chunks) { finish_chunks(p_.epilogue, chunks, factor()); });
    }
    if (!reduces) return_stage(stage, position);
  }

  __device__ __forceinline__ void store_lines(const Accumulators<kTile>& acc, int chunk,
                                              LineTile<kChunkTokens> to) const {
    const int column = role_.band_in_slab() * kBandRows;
    if constexpr (kTile.is_dense()) {
      const float* sums = acc.sums + 4 * chunk;
      LineStoreApart::store(to, lane_index(), {{{{sums[0]}}, {{sums[1]}}}}, {0, column});
      LineStoreApart::store(to, lane_index(), {{{{sums[2]}}, {{sums[3]}}}}, {0, column + 8});
    } else {
      LineStore::store(to, lane_index(), bits_as<LineStore::Fragment>(acc.chunk(chunk)), {0, column});
    }
  }

  __device__ __forceinline__ void finish_regular(Accumulators<kTile>& acc, RingPosition& position) const {
    constexpr int kTokens = kRoundChunks * kChunkTokens;
    const int stage = take_stage(role_.group(), position);
    const LineTile<kTokens> tile{reinterpret_cast<float*>(shared_.x(stage, 0).data)};
    const NamedBarrier warpgroup = shared_.warpgroup(role_.group());
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      if (round > 0) warpgroup.sync();
#pragma unroll
      for (int i = 0; i < kRoundChunks; ++i) store_lines(acc, i, {tile.address({i * kChunkTokens, 0})});
      acc.advance_half();
      warpgroup.sync();
      const Coord origin{origin_.token + round * kTokens, origin_.row + role_.group() * kSlabRows};
      finish_lines(p_.epilogue, tile, origin, factor(), Dice<true>(p_.epilogue));
    }
    return_stage(stage, position);
  }

  const WgmmaParams& p_;
  WgmmaShared<kTile> shared_;
  WarpRole role_;
  TileOrigin origin_;
  cuda::std::optional<std::conditional_t<kTile.finishes_in_pairs(), LightOutput<kTile>, NoLightOutput>> light_;
};

}  // namespace tw::gpu
