// The grouped GEMM kernel for Hopper: each expert's rows of x times that expert's weight.
//
// It has the linear layer's pipeline and main loops (kernel.cuh), and takes its tiles from a list that was made on the
// device (gemm/shared/tile_list.h). Experts differ in their number of tokens, so the kernel has main loops of several
// widths, and takes the narrowest that holds a tile. For few tokens a block's warpgroups may divide K.
#pragma once

#include "cuda/gemm/hopper/grouped_params.h"
#include "cuda/gemm/hopper/grouped_schedule.h"
#include "cuda/gemm/hopper/loader.cuh"
#include "cuda/gemm/hopper/mainloop.cuh"
#include "cuda/gemm/shared/expert_output.cuh"
#include "cuda/gemm/shared/listed_tiles.cuh"

namespace tw::gpu {

template <WgmmaTile kTile>
struct TileTag {
  static constexpr WgmmaTile kValue = kTile;
};

// Calls `visit(TileTag<the tile at a width>{}, the width's index)`, for the narrowest that has `tokens`.
template <WgmmaTile kTile, int kIndex = 0, typename Visit>
__device__ __forceinline__ void with_width(int tokens, const Visit& visit) {
  constexpr int kWidth = kTile.widths[kIndex];
  if (kWidth == kTile.tokens || tokens <= kWidth) {
    visit(TileTag<kTile.with_tokens(kWidth)>{}, kIndex);
  } else if constexpr (kWidth < kTile.tokens) {
    with_width<kTile, kIndex + 1>(tokens, visit);
  }
}

// Memory would stand idle while a single token's last stages are multiplied. A lane takes a choice.
__device__ __forceinline__ void prefetch_next(const NextExperts& next, const LoneToken& lone) {
  const int first = static_cast<int>(blockIdx.x) * next.share;
  if (first >= next.bytes) return;
  const int expert = lone.expert(lone.id(lane_index()));
  if (expert >= 0)
    BulkAtom::prefetch(next.data + int64_t{expert} * next.bytes + first, min_of(next.share, next.bytes - first));
}

template <WgmmaTile kTile>
__device__ __forceinline__ void load_experts(const GroupedWgmmaParams& grouped, WgmmaShared<kTile> shared) {
  const WgmmaParams& p = grouped.gemm;
  RingFiller<kTile> ring(p, shared);
  for (ListedTiles work(grouped.work); work.has_tile(); work.advance()) {
    const TileIndex tile = work.tile();
    CachePolicy policy(work.is_alone());
    hold(policy.bits);
    WeightSource<kTile> source(p, tile.expert, existing_blocks(p, tile), 0);
    source.hold();
    request_weights(p, ring, source, policy, [] {});
  }
  prefetch_next(grouped.next, grouped.work.lone);
}

template <WgmmaTile kTile>
__device__ __forceinline__ void load_expert_tokens(const GroupedWgmmaParams& grouped, WgmmaShared<kTile> shared) {
  const WgmmaParams& p = grouped.gemm;
  RingFiller<kTile> ring(p, shared);
  // The narrowest serves a single token, where its latency would show.
  if (elect_one()) TmaAtom<typename WgmmaShared<kTile>::XPanel>{grouped.x[0]}.prefetch_map();
  ListedTiles work(grouped.work);
  wait_for_predecessor();
  admit_successor();
  for (; work.has_tile(); work.advance()) {
    const TileIndex tile = work.x_tile();
    int map = 0;
    int width = 0;
    with_width<kTile>(tile.own.count, [&](auto tag, int index) {
      map = index;
      width = decltype(tag)::kValue.tokens;
    });
    XSource<kTile> source(p, grouped.x[map], tile.own.first, width);
    source.hold();
    const auto request = [&](int /*done*/, int stage, Mbarrier& full) TW_INLINE_LAMBDA {
      if (elect_one()) {
        full.arrive_expecting(source.bytes());
        source.load(reinterpret_cast<uint8_t*>(ring.shared.x(stage, 0).data), full);
      }
      source.advance();
    };
    ring.fill_tile([] {}, request);
  }
}

// A consumer warp's way through its block's tiles.
template <WgmmaTile kTile>
class ExpertConsumer {
 public:
  __device__ __forceinline__ ExpertConsumer(const GroupedWgmmaParams& grouped, WgmmaShared<kTile> shared, int warp)
      : p_(grouped.gemm), output_(grouped.work.output), shared_(shared), role_(p_.schedule, warp) {}

  __device__ __forceinline__ void run(TileIndex tile) {
    const BandOutput output(output_, tile, (tile.rows * p_.schedule.row_blocks * kGroupWarps + role_.band) * kBandRows);
    output.prefetch_bias();
    Accumulators<kTile> acc{};
    multiply(tile, acc);
    if constexpr (kTile.widths[0] <= kDividedTokens && kTile.groups % 2 == 0) {
      if (p_.schedule.k_shift != 0) add_k_groups(acc);
      if (role_.k_group != 0) return;
    }
    write(output, acc, tile.own.count);
  }

 private:
  __device__ __forceinline__ void multiply(TileIndex tile, Accumulators<kTile>& acc) {
    const RowBounds bounds = kTile.needs_bounds() ? RowBounds(role_.bounds_place(p_, tile), {}) : RowBounds();
    with_width<kTile>(tile.own.count, [&](auto tag, int /*index*/) TW_INLINE_LAMBDA {
      constexpr WgmmaTile kOwn = decltype(tag)::kValue;
      const WgmmaShared<kOwn> shared{shared_.base, p_.schedule};
      Accumulators<kOwn> own{};
      if constexpr (kOwn.is_dense()) {
        multiply_dense<kOwn>(shared, role_, position_, own);
      } else {
        multiply_packed<kOwn>(p_, shared, role_, tile, bounds, position_, own);
      }
#pragma unroll
      for (int i = 0; i < kOwn.tokens / 2; ++i) acc.sums[i] = own.sums[i];
    });
  }

  __device__ __forceinline__ void add_k_groups(Accumulators<kTile>& acc) {
    const WgmmaSchedule& schedule = p_.schedule;
    // The last stage may have no slab for this warpgroup, which must still hand it back.
    if (role_.slabs(schedule) << schedule.k_shift < schedule.slabs_each) {
      shared_.barriers().pipeline.wait_until_full(position_);
      shared_.releaser().release(position_.stage);
      position_.advance(schedule.stages);
    }
    // Whoever writes a set again has passed the next tile's barrier, and so has its reader.
    partials_set_ ^= 1;
    const int band = partials_set_ * schedule.row_blocks * kGroupWarps + role_.band;
    uint8_t* memory = shared_.base + schedule.partials_offset + band * (schedule.k_groups() - 1) * kDividedPartBytes;
    add_parts<kDividedTokens / 2>(reinterpret_cast<float*>(memory), role_.k_group, schedule.k_groups(), acc.sums,
                                  [&] { shared_.consumers().sync(); });
  }

  __device__ __forceinline__ void write(const BandOutput& output, const Accumulators<kTile>& acc, int tokens) const {
    // With few tokens this is much of a tile's work, so a tile that has such loops takes short rounds.
    constexpr WgmmaTile kRound = kTile.with_tokens(kTile.widths[0] < kRoundTokens ? kRoundTokens / 2 : kRoundTokens);
    const float factor = kTile.is_dense() || kTile.is_a8() ? 1 : p_.decode.inverse_range_factor;
    if (output_.is_common) {
      output.write_common<kTile.token_chunks(), kRound.token_chunks()>(
          [&](int index) TW_INLINE_LAMBDA { return acc.chunk(index); }, factor);
      return;
    }
#pragma unroll 1
    for (int round = 0; round * kRound.tokens < tokens; ++round) {
      Accumulators<kRound> own;
      take_round<0, kTile.tokens / kRound.tokens>(acc.sums, round, own.sums);
      ChunkSums chunks[kRound.token_chunks()];
#pragma unroll
      for (int i = 0; i < kRound.token_chunks(); ++i) chunks[i] = own.chunk(i);
      output.write(chunks, round * kRound.tokens, factor);
    }
  }

  const WgmmaParams& p_;
  const ExpertOutput& output_;
  WgmmaShared<kTile> shared_;
  WarpRole role_;
  RingPosition position_;
  int partials_set_ = 0;
};

template <typename Config>
__global__ void __launch_bounds__(Config::kTile.threads(), 1)
    grouped_wgmma_kernel(const __grid_constant__ GroupedWgmmaParams grouped) {
  constexpr WgmmaTile kTile = Config::kTile;
  extern __shared__ __align__(kBarrierBytes) uint8_t shared_memory[];
  const WgmmaShared<kTile> shared{shared_memory, grouped.gemm.schedule};
  const int warp = warp_index();
  if (warp == 0 && elect_one()) {
    shared.barriers().pipeline.init(kTile.consumer_warps(), kLoaders);
    Mbarrier::publish();
  }
  __syncthreads();
  if (warp >= kTile.consumer_warps()) {
    if constexpr (kTile.registers != 0) shrink_registers<kTile.producer_registers()>();
    if (warp == kTile.consumer_warps()) load_experts(grouped, shared);
    if (warp == kTile.consumer_warps() + 1) load_expert_tokens(grouped, shared);
    return;
  }
  if constexpr (kTile.registers != 0) grow_registers<kTile.registers>();
  ExpertConsumer<kTile> consumer(grouped, shared, warp);
  for (ListedTiles work(grouped.work); work.has_tile(); work.advance()) consumer.run(work.tile());
}

// For the manifest.
template <typename Config>
const void* grouped_hopper_kernel_of() {
  constexpr WgmmaTile kTile = Config::kTile;
  static_assert(kHas<Feature::kWgmma> && kTile.widths[kTile.width_index(kTile.tokens)] == kTile.tokens);
  static_assert(kTile.tokens % kRoundTokens == 0 && !kTile.is_fp8());
  return reinterpret_cast<const void*>(grouped_wgmma_kernel<Config>);
}

}  // namespace tw::gpu
