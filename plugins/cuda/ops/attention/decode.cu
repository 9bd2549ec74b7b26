// Paged attention for decoding, where a sequence has few rows and the time goes into reading the cache.
//
// All warps of a block take the same 16 rows, and divide the keys among them. Each has its own cp.async pipeline and
// multiplies with mma.sync, so they synchronise only to share the queries and to merge their results (merge.cuh).
#include "cuda/copy/ring.h"
#include "cuda/ops/attention/band_products.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/loaders.cuh"
#include "cuda/ops/attention/merge.cuh"

namespace tw::gpu {
namespace {

// A stage of a warp's ring holds its keys of one pass, or their values.
template <int kHeadSize, ComputeType kType>
class DecodeBlock {
  static constexpr int kRows = 16;
  // A warp stands still while it issues copies, so a second one on each scheduler is worth more than a longer ring.
  static constexpr int kWarps = kTarget.shared_per_block >= 200 << 10 && kHeadSize <= 128 ? 8 : 4;
  using Tile = PanelTile<kWarpKeys, kHeadSize>;
  using Products = BandProducts<kHeadSize, kWarpKeys, 1, kType>;
  using Merge = WarpMerge<kHeadSize, kWarps, kHas<Feature::kClusters>>;
  static_assert(kRows == kWarpKeys && Merge::kWarpBytes <= 2 * Tile::kBytes);

  static constexpr int kKeys = kWarps * kWarpKeys;
  using Loader = KeyLoader<kHeadSize, kType, kKeys>;

 public:
  static constexpr FlashEntry kEntry{.name = "mma_attention_decode",
                                     .type = kType,
                                     .head_size = kHeadSize,
                                     .rows = kRows,
                                     .keys = kKeys,
                                     .threads = kWarps * kWarpThreads,
                                     .fixed_bytes = Tile::kBytes + Merge::kOwnBytes,
                                     .stage_bytes = kWarps * Tile::kBytes,
                                     .most_stages = kHas<Feature::kAsyncCopy> ? 4 : 2,
                                     .most_resident = 2,
                                     .fewest_stages = 2,
                                     // Leaves room for a second block, or for one of the product that follows.
                                     .registers = kWarps == 8 ? 112 : 255,
                                     .merges_in_cluster = kHas<Feature::kClusters>};

  // Shared memory has the queries, what the merge keeps for itself, and the warps' rings.
  __device__ __forceinline__ static void run(const AttentionParams& p, uint8_t* memory) {
    const int warp = warp_index();
    const Merge merge(p, memory + Tile::kBytes, memory + kEntry.fixed_bytes, p.stages * Tile::kBytes);
    wait_for_predecessor();
    admit_successor();
    prefetch_table(p.call);
    const AttentionWork work(p, kRows, kKeys, TileOrder::kLeadingFirst);
    if (work.tile.rows <= 0) return;
    Loader loader(work, warp);
    const Tile queries{reinterpret_cast<uint16_t*>(memory)};
    if (warp < kRows / kKeysAtOnce) load_queries<kKeysAtOnce, kHeadSize>(work, warp * kKeysAtOnce, queries);
    uint8_t* ring = uniform_shared(memory + kEntry.fixed_bytes + warp * p.stages * Tile::kBytes);

    const KeyBounds bounds(work, 0, kRows);
    typename Products::Band band[1] = {{work, 0}};
    typename Products::Weights weights = {};
    KeyPlaces places{};
    RingPosition position;
    // Steps take keys and values by turns. Each refills its stage, and those before the first do nothing else.
    const int steps = warp_uniform(2 * ceil_div(max(work.end_key - work.first_key, 0), kKeys));
    int step = -p.stages;
    constexpr int kSegmentSteps = 2 * kSegmentKeys / kWarpKeys;
    attend_in_segments(band, [&]() TW_INLINE_LAMBDA {
#pragma unroll 1
      do {
        const Tile tile{reinterpret_cast<uint16_t*>(ring + position.stage * Tile::kBytes)};
        position.advance(p.stages);
        if (step >= 0) {
          receive(work, merge, loader, tile, step, warp);
          const int key = work.first_key + (step >> 1) * kKeys + warp * kWarpKeys;
          if (key < bounds.end && (step & 1) == 0) Products::weigh_keys(queries, tile, key, bounds, band, weights);
          if (key < bounds.end && (step & 1) != 0) Products::add_values(weights, tile, band);
          __syncwarp();
        }
        if (const int next = step + p.stages; next < steps) refill(tile, next & 1, loader, places);
        OctetTransfer<uint16_t>::commit();
        ++step;
      } while (step < steps && (step <= 0 || step % kSegmentSteps != 0));
      return step < steps;
    });
    if (steps == 0) merge.prepare(work, warp);
    merge.finish(band[0], work.tile.rows, warp);
  }

 private:
  __device__ __forceinline__ static void receive(const AttentionWork& work, const Merge& merge, const Loader& loader,
                                                 Tile tile, int step, int warp) {
    if (step == 0) merge.prepare(work, warp);
    wait_for_copies<1, 3>(work.p.stages - 1);
    if (loader.widens(step & 1)) loader.widen(tile, 0);
    if (step == 0) __syncthreads();
    __syncwarp();
  }

  // One look-up serves a pass's keys and its values.
  __device__ __forceinline__ static void refill(Tile tile, int side, Loader& loader, KeyPlaces& places) {
    if (side == 0) places = loader.next_pass();
    loader.start(side, places, tile, 0);
  }

  // The table then arrives together with the length that says which part of it is wanted.
  __device__ __forceinline__ static void prefetch_table(const AttentionCall& call) {
    constexpr int kLineEntries = 32;
    const int sequence = call.heads.quotient(static_cast<int>(blockIdx.x));
    const int page = thread_index() * kLineEntries;
    if (sequence < call.sequences && page < call.block_size.quotient(call.capacity))
      prefetch_to_l1(call.table_entry(sequence, page));
  }
};

}  // namespace

std::vector<FlashEntry> decode_entries() { return list_entries<DecodeBlock, 64, 128, 256>(); }

}  // namespace tw::gpu
