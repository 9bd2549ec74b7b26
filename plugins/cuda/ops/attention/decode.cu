// Paged attention for decoding, where a sequence has few rows and the time goes into reading the cache.
//
// All warps of a block take the same 16 rows, and divide the keys among them. Each has its own cp.async pipeline and
// multiplies with mma.sync, so they synchronise only to share the queries and to merge their results (warp_merge.cuh).
//
// The sums of a head of 512 do not fit one warp's registers. Four warps then take the same keys and a slice of the
// columns each, and add their partial scores up through shared memory.
#include "cuda/copy/ring.h"
#include "cuda/ops/attention/band_products.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/loaders.cuh"
#include "cuda/ops/attention/warp_merge.cuh"

namespace tw::gpu {
namespace {

// A stage of a warp's ring holds one group of keys, or its values. With `kFloat8` it holds both, as they are stored.
template <int kSizes, ComputeType kType, bool kFloat8>
class DecodeBlock {
  static constexpr int kRows = 16;
  static constexpr int kSlices = value_size(kSizes) > 256 ? 4 : 1;
  static constexpr int kKeyColumns = key_size(kSizes) / kSlices;
  static constexpr int kValueColumns = value_size(kSizes) / kSlices;
  // A warp stands still while it issues copies, so a second one on each scheduler is worth more than a longer ring.
  static constexpr int kWarps = kTarget.shared_per_block >= 200 << 10 && kValueColumns <= 128 ? 8 : 4;
  static constexpr int kKeys = kWarps / kSlices * kWarpKeys;
  static constexpr bool kClusters = kHas<Feature::kClusters> && kSlices == 1;

  static constexpr int kPacking = kFloat8 ? 2 : 1;
  using Tile = AttentionTile<kWarpKeys, kKeyColumns / kPacking>;
  static constexpr int kStageBytes = kPacking * Tile::kBytes;
  // The padding suits the 8-byte loads of Float8Products.
  using Queries =
      std::conditional_t<kFloat8, SharedTile<uint16_t, kRows, kKeyColumns + 16>, AttentionTile<kRows, kKeyColumns>>;
  using Products = BandProducts<kKeyColumns, kValueColumns, kWarpKeys, 1, kType>;
  using Loader = KeyLoader<kKeyColumns / kPacking, kValueColumns / kPacking, kType, kKeys, kSlices>;
  using Merge = WarpMerge<kValueColumns, kWarps, kSlices, kClusters>;
  static_assert(Merge::kWarpBytes <= 2 * kStageBytes);

  // The start of shared memory. The queries, what the merge keeps for itself, and the warps' rings follow.
  struct alignas(128) Common {
    Desk<true> desk;
    KeyBounds bounds;  // Here they take no registers.
    float query_units[kSlices];
    int touched[kWarps];
    // Partial scores, as [parity of the pass][warp][half of a lane's][lane].
    float4 scores[kSlices > 1 ? 2 * kWarps * 2 * kWarpThreads : 1];
  };
  static constexpr int kMergeOffset = sizeof(Common) + round_up(kSlices * Queries::kBytes, 128);

 public:
  static constexpr bool kIsBuilt = !kFloat8 || kHas<Feature::kAsyncCopy>;
  static constexpr AttentionEntry kEntry{.name = kFloat8 ? "mma_attention_decode_fp8" : "mma_attention_decode",
                                         .type = kType,
                                         .head_size = key_size(kSizes),
                                         .value_size = value_size(kSizes),
                                         .rows = kRows,
                                         .keys = kKeys,
                                         .threads = kWarps * kWarpThreads,
                                         .fixed_bytes = kMergeOffset + Merge::kOwnBytes,
                                         .stage_bytes = kWarps * kStageBytes,
                                         .most_stages = kHas<Feature::kAsyncCopy> ? 4 : 2,
                                         .most_resident = kWarps == 8 ? 1 : 2,
                                         .fewest_stages = 2,
                                         // The usual sizes leave room for a block of the product that follows.
                                         .registers = kWarps == 8 && key_size(kSizes) <= 128 && !kFloat8 ? 112 : 255,
                                         .merges_in_cluster = kClusters,
                                         .takes_float8 = kFloat8};

  __device__ __forceinline__ static void run(const AttentionParams& p, uint8_t* memory) {
    memory = uniform_shared(memory);
    auto& common = *reinterpret_cast<Common*>(memory);
    touch_parameters(p, common);
    wait_for_predecessor();
    admit_successor();
    prefetch_table(p);
#pragma unroll 1
    for (int dealt = 0;; ++dealt) {
      const AttentionWork work{p, common.desk.piece};
      if (warp_index() == 0) common.desk.deal(p, dealt);
      __syncthreads();
      if (warp_uniform(work.rows()) == 0) return;
      DecodeBlock(work, memory).attend();
      if (!in_any_lane(common.desk.dealer.may_have_more(p))) return;
      __syncthreads();
    }
  }

 private:
  __device__ __forceinline__ DecodeBlock(const AttentionWork& work, uint8_t* memory)
      : work_(work),
        memory_(memory),
        warp_(warp_index()),
        loader_(work, warp_ / kSlices, {warp_ % kSlices}),
        band_{{work, 0}} {}

  // Steps take a pass's keys and then its values, or both at once if they share a stage. Each refills its stage, and
  // those before the first do nothing else.
  __device__ __forceinline__ void attend() {
    const AttentionParams& p = work_.p;
    const Merge merge(p, memory_ + kMergeOffset, memory_ + kEntry.fixed_bytes, p.stages * kStageBytes);
    const int last_side = kFloat8 || p.call.values_in_keys ? 0 : 1;
    const int first_key = warp_uniform(work_.piece.first_key);
    const int steps = warp_uniform(ceil_div(max(work_.piece.end_key - first_key, 0), kKeys) << last_side);
    if (steps > 0 && warp_ >= kWarps - kSlices) fetch_queries();
    if (warp_ == 0) {
      const KeyBounds bounds(work_, 0, kRows);
      if (lane_index() == 0) common().bounds = bounds;
    }
    uint8_t* ring = uniform_shared(memory_ + kEntry.fixed_bytes + warp_ * p.stages * kStageBytes);
    RingPosition position;
    int step = -p.stages;
    attend_in_segments(band_, [&]() TW_INLINE_LAMBDA {
#pragma unroll 1
      do {
        uint8_t* stage = ring + position.stage * kStageBytes;
        position.advance(p.stages);
        if (step >= 0) consume(merge, stage, step, first_key, last_side);
        if (const int next = step + p.stages; next < steps) refill(stage, next & last_side, last_side);
        commit_copies();
        ++step;
      } while (step < steps &&
               (step <= 0 || (step & last_side) != 0 ||
                !starts_segment(first_key + (step >> last_side) * kKeys, kKeys, kSegmentKeys * (kKeys / kWarpKeys))));
      return step < steps;
    });
    if (steps == 0) merge.prepare(work_, warp_);
    merge.template finish<kFloat8>(band_[0], work_.rows(), warp_);
  }

  __device__ __forceinline__ void consume(const Merge& merge, uint8_t* stage, int step, int first_key, int last_side) {
    if (step == 0) merge.prepare(work_, warp_);
    wait_for_copies<1, 3>(work_.p.stages - 1);
    if (step == 0) __syncthreads();
    const int key = first_key + (step >> last_side) * kKeys + warp_ / kSlices * kWarpKeys;
    if (key < warp_uniform(work_.piece.end_key)) multiply(stage, key, step & last_side, last_side);
    __syncwarp();
  }

  [[nodiscard]] __device__ __forceinline__ Common& common() const { return *reinterpret_cast<Common*>(memory_); }
  [[nodiscard]] __device__ __forceinline__ Queries queries() const {
    return {reinterpret_cast<uint16_t*>(memory_ + sizeof(Common) + warp_ % kSlices * Queries::kBytes)};
  }
  __device__ __forceinline__ static Tile tile_at(uint8_t* address) { return {reinterpret_cast<uint16_t*>(address)}; }

  __device__ __forceinline__ void fetch_queries() const {
    load_queries<kRows, kKeyColumns>(work_, 0, queries(), ColumnSlice<kSlices>{warp_ % kSlices});
    if constexpr (kNarrows<kType>) {
      __syncwarp();
      const float unit = narrow_rows<kKeyColumns>(queries());
      if (lane_index() == 0) common().query_units[warp_ % kSlices] = unit;
    }
  }

  // One look-up serves a group's keys and its values.
  __device__ __forceinline__ void refill(uint8_t* stage, int side, int last_side) {
    if constexpr (kFloat8) {
      loader_.start_bytes(0, loader_.group(), tile_at(stage));
      if (!work_.p.call.values_in_keys) loader_.start_bytes(1, loader_.group(), tile_at(stage + Tile::kBytes));
    } else {
      loader_.start(side, loader_.group(), tile_at(stage));
    }
    if (side == last_side) loader_.advance();
  }

  __device__ __forceinline__ void multiply(uint8_t* stage, int key, int side, int last_side) {
    if constexpr (kFloat8) {
      __syncwarp();
      if (work_.p.call.spec.cache_type == CacheType::kE4m3) {
        multiply_bytes<Float8::kE4m3>(stage, key);
      } else {
        multiply_bytes<Float8::kE5m2>(stage, key);
      }
    } else if (side == 1 && loader_.is_whole_and_sideways(key)) {
      __syncwarp();
      Products::template add_values<true>(weights_, tile_at(stage), 1, band_);
    } else {
      const float unit = loader_.settle(side, key, tile_at(stage));
      __syncwarp();
      if (side == 0) {
        typename Products::Scores scores = {};
        Products::multiply_keys(queries(), tile_at(stage),
                                kNarrows<kType> ? unit * common().query_units[warp_ % kSlices] : 1, scores);
        if constexpr (kSlices > 1) add_slices(quotient(key, kKeys) % 2, scores[0]);
        Products::weigh(scores, key, common().bounds, band_, weights_);
      }
      if (side == last_side) Products::add_values(weights_, tile_at(stage), unit, band_);
    }
  }

  template <Float8 kKind>
  __device__ __forceinline__ void multiply_bytes(uint8_t* stage, int key) {
    using Narrow = Float8Products<kKeyColumns, kType, kKind>;
    typename Products::Scores scores = {};
    Narrow::multiply_keys(queries(), tile_at(stage), scores);
    Products::weigh(scores, key, common().bounds, band_, weights_);
    Narrow::add_values(weights_, tile_at(stage + (work_.p.call.values_in_keys ? 0 : Tile::kBytes)), band_[0]);
  }

  // Every slice adds in the same order, so all get the same weights. None can be two passes ahead of another.
  __device__ __forceinline__ void add_slices(int parity, float (&scores)[8]) const {
    float4* all = common().scores + (parity * kWarps + warp_ / kSlices * kSlices) * 2 * kWarpThreads + lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* own = scores + 4 * half;
      all[(warp_ % kSlices * 2 + half) * kWarpThreads] = {own[0], own[1], own[2], own[3]};
    }
    NamedBarrier{1 + warp_ / kSlices, kSlices * kWarpThreads}.sync();
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      const float4 part = all[i * kWarpThreads];
      const float more[4] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) scores[i % 2 * 4 + j] = i < 2 ? more[j] : scores[i % 2 * 4 + j] + more[j];
    }
  }

  // Each line of the parameters misses the constant cache once. So the warps take those misses side by side, and not
  // one after another on the way to the first copy.
  __device__ __forceinline__ static void touch_parameters(const AttentionParams& p, Common& common) {
    constexpr int kLineWords = 16;
    constexpr int kWords = sizeof(p) / sizeof(int);
    const int warp = warp_index();
    if (warp == 0) return;
    int sum = 0;
#pragma unroll
    for (int line = 0; line * kLineWords < kWords; line += kWarps - 1)
      sum ^= reinterpret_cast<const int*>(&p)[min((line + warp - 1) * kLineWords, kWords - 1)];
    if (lane_index() == 0) common.touched[warp] = sum;
  }

  // A small table then arrives together with the lengths that say which part of it is wanted.
  __device__ __forceinline__ static void prefetch_table(const AttentionParams& p) {
    constexpr int kLineEntries = 32;
    const int entry = thread_index() * kLineEntries;
    if (entry < p.prefetched_entries) prefetch_to_l1(static_cast<const int32_t*>(p.call.block_table.data) + entry);
  }

  const AttentionWork& work_;
  uint8_t* memory_;
  int warp_;
  Loader loader_;
  Products::Band band_[1];
  Products::Weights weights_ = {};
};

template <int kSizes, ComputeType kType>
using AnyCache = DecodeBlock<kSizes, kType, false>;
template <int kSizes, ComputeType kType>
using Float8Cache = DecodeBlock<kSizes, kType, true>;

}  // namespace

std::vector<AttentionEntry> decode_entries() {
  std::vector<AttentionEntry> entries;
  add_entries<AnyCache, sizes(64, 64), sizes(128, 128), sizes(256, 256), sizes(576, 512)>(entries);
  add_entries<Float8Cache, sizes(64, 64), sizes(128, 128), sizes(256, 256)>(entries);
  return entries;
}

}  // namespace tw::gpu
