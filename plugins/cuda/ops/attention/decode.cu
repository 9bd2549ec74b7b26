// Paged attention for decoding, where a sequence has few rows and the time goes into reading the cache.
//
// All warps of a block take the same 16 rows, and divide the keys among them. Each has its own cp.async pipeline and
// multiplies with mma.sync, so they synchronise only to share the queries and to merge their results (warp_merge.cuh).
//
// The sums of a head of 512 do not fit one warp's registers. Four warps then take the same keys and a slice of the
// columns each, and add their partial scores up through shared memory.
#include <algorithm>

#include "cuda/copy/ring.h"
#include "cuda/ops/attention/band_products.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/loaders.cuh"
#include "cuda/ops/attention/warm_up.cuh"
#include "cuda/ops/attention/warp_merge.cuh"

namespace tw::gpu {
namespace {

// The caches that have a main loop of their own. It takes half the instructions of the one that serves any.
enum class Loop : uint8_t { kAny, kContiguous, kSplit };

// A stage of a warp's ring holds one group of keys, or its values. With `kFloat8` it holds both, as they are stored.
template <int kSizes, ComputeType kType, bool kFloat8>
class DecodeBlock {
  static constexpr bool kCopiesAhead = kHas<Feature::kAsyncCopy>;
  static constexpr int kRows = 16;
  static constexpr int kSlices = value_size(kSizes) > 256 ? 4 : 1;
  static constexpr int kKeyColumns = key_size(kSizes) / kSlices;
  static constexpr int kValueColumns = value_size(kSizes) / kSlices;
  // A warp stands still while it issues copies, so a second one on each scheduler is worth more than a longer ring.
  static constexpr int kWarps = kTarget.shared_per_block >= 200 << 10 && kValueColumns <= 128 ? 8 : 4;
  static constexpr int kKeys = kWarps / kSlices * kWarpKeys;
  static constexpr bool kClusters = kHas<Feature::kClusters> && kSlices == 1;

  static constexpr int kPacking = kFloat8 ? 2 : 1;
  // cp.async would fetch the sectors of padded rows twice.
  using Tile = AttentionTile<kWarpKeys, round_up(kKeyColumns / kPacking, kCopiesAhead&& kSlices > 1 ? 64 : 16)>;
  static constexpr int kStageBytes = kPacking * Tile::kBytes;
  // The padding suits the 8-byte loads of Float8Products.
  using Queries =
      std::conditional_t<kFloat8, SharedTile<uint16_t, kRows, kKeyColumns + 16>, AttentionTile<kRows, kKeyColumns>>;
  using Products = BandProducts<kKeyColumns, kValueColumns, kWarpKeys, 1, kType>;
  using Loader = KeyLoader<kKeyColumns, kValueColumns, kType, kSlices, true>;
  using Pages = PageQueue<kKeys>;
  using Merge = WarpMerge<kValueColumns, kWarps, kSlices, kClusters>;
  static_assert(Merge::kWarpBytes <= 2 * kStageBytes);

  // The start of shared memory. The queries, what the merge keeps for itself, and the warps' rings follow.
  struct alignas(128) Common {
    Desk<true> desk;
    KeyBounds bounds;  // Here they take no registers.
    float query_units[kSlices];
    int touched[kWarps];
    Pages::Entries entries[kWarps];
    // Partial scores, as [parity of the pass][warp][half of a lane's][lane].
    float4 scores[kSlices > 1 ? 2 * kWarps * 2 * kWarpThreads : 1];
  };
  static constexpr int kMergeOffset = sizeof(Common) + round_up(kSlices * Queries::kBytes, 128);
  static constexpr int kFixedBytes = kMergeOffset + Merge::kOwnBytes;
  // The usual sizes leave half of a large SM to a block of the product that follows. Older cards' code also runs on
  // newer ones with 99 KB.
  static constexpr bool kLeavesHalf = kWarps == 8 && key_size(kSizes) <= 128 && !kFloat8;
  static constexpr int kBudget =
      kTarget.shared_per_block >= 200 << 10 ? kTarget.shared_per_block / (kLeavesHalf ? 2 : 1) - 512 : 99 << 10;
  static constexpr int kStages = kCopiesAhead ? std::clamp((kBudget - kFixedBytes) / (kWarps * kStageBytes), 2, 4) : 2;

 public:
  static constexpr bool kIsBuilt = !kFloat8 || kCopiesAhead;
  static constexpr AttentionEntry kEntry{.name = kFloat8 ? "mma_attention_decode_fp8" : "mma_attention_decode",
                                         .type = kType,
                                         .head_size = key_size(kSizes),
                                         .value_size = value_size(kSizes),
                                         .rows = kRows,
                                         .keys = kKeys,
                                         .threads = kWarps * kWarpThreads,
                                         .fixed_bytes = kFixedBytes,
                                         .stage_bytes = kWarps * kStageBytes,
                                         .most_stages = kStages,
                                         .most_resident = kWarps == 8 ? 1 : 2,
                                         .fewest_stages = kStages,
                                         .registers = kLeavesHalf ? 112 : 255,
                                         .merges_in_cluster = kClusters,
                                         .takes_float8 = kFloat8};

  __device__ __forceinline__ static void run(const AttentionParams& p, uint8_t* memory) {
    memory = uniform_shared(memory);
    auto& common = *reinterpret_cast<Common*>(memory);
    touch_parameters(p, common.touched);
    wait_for_predecessor();
    admit_successor();
    prefetch_table(p);
#pragma unroll 1
    for (int dealt = 0;; ++dealt) {
      const AttentionWork work{p, common.desk.piece};
      // The other warps may still be storing the last piece's rows, for which they no longer read it.
      if (warp_index() == kWarps - 1) common.desk.deal(p, dealt);
      __syncthreads();
      if (warp_uniform(work.rows()) == 0) return;
      DecodeBlock(work, memory).attend();
    }
  }

 private:
  __device__ __forceinline__ DecodeBlock(const AttentionWork& work, uint8_t* memory)
      : work_(work),
        memory_(memory),
        warp_(warp_index()),
        first_key_(warp_uniform(work.piece.first_key)),
        keys_(max(warp_uniform(work.piece.end_key) - first_key_, 0)),
        ring_(uniform_shared(memory + kFixedBytes + warp_ * kStages * kStageBytes)),
        pages_(work, first_key_ + own_key(0), common().entries[warp_]),
        band_{{work, 0}} {}

  __device__ __forceinline__ void attend() {
    if (keys_ > 0 && warp_ >= kWarps - kSlices) fetch_queries();
    if (warp_ == 0) {
      const KeyBounds bounds(work_, 0, kRows);
      if (lane_index() == 0) common().bounds = bounds;
    }
    attend_in_segments(band_, [&]() TW_INLINE_LAMBDA { return run_best_loop(); });
    merge().template finish<kFloat8>(band_[0], work_, warp_);
  }

  __device__ __forceinline__ bool run_best_loop() {
    const AttentionParams& p = work_.p;
    const auto has = [&](CachePath keys, CachePath values) {
      return !is_float8(p.call.spec.cache_type) && p.paths[0] == keys && p.paths[1] == values;
    };
    if constexpr (kCopiesAhead && !kFloat8) {
      const bool is_contiguous = has(CachePath::kContiguous, CachePath::kContiguous);
      if (is_contiguous && !p.call.values_in_keys) return run_segment<Loop::kContiguous>(2);
      if constexpr (kSlices > 1) {
        if (is_contiguous) return run_segment<Loop::kContiguous>(1);
      } else if (has(CachePath::kChunked, CachePath::kSideways)) {
        return run_segment<Loop::kSplit>(2);
      }
    }
    return run_segment<kFloat8 ? Loop::kContiguous : Loop::kAny>(kFloat8 || p.call.values_in_keys ? 1 : 2);
  }

  // A pass takes a stage for each of its `sides`, and refills it. Those before the first do nothing else.
  template <Loop kLoop>
  __device__ __forceinline__ bool run_segment(int sides) {
    constexpr int kUnrolled = kLoop == Loop::kAny ? 1 : 2;
    if (pass_ < 0) pass_ = sides == 1 ? -kStages : -ceil_div(kStages, 2);
#pragma unroll 1
    do {
      if (pass_ == 0) start();
#pragma unroll kUnrolled
      for (int side = 0; side < sides; ++side) {
        uint8_t* stage = ring_ + position_.stage * kStageBytes;
        position_.advance(kStages);
        if (has_keys(pass_)) {
          multiply<kLoop>(stage, side, sides);
        } else if (kSlices > 1 && kWarps > kSlices && side == 0 && pass_ >= 0) {
          meet_slices();  // racecheck overlooks the block's next barriers unless every warp has passed as many before.
        }
        const int ahead = (side + kStages) >> (sides - 1);
        if (has_keys(pass_ + ahead)) refill<kLoop>(stage, pass_ + ahead, (side + kStages) & (sides - 1));
        commit_copies();
      }
      ++pass_;
    } while (pass_ <= 0 || (pass_ * kKeys < keys_ &&
                            !starts_segment(first_key_ + pass_ * kKeys, kKeys, kSegmentKeys * (kKeys / kWarpKeys))));
    return pass_ * kKeys < keys_;
  }

  // While the block waits for its first keys, with which the queries arrive.
  __device__ __forceinline__ void start() const {
    merge().prepare(work_, warp_);
    if (warp_ >= kWarps - kSlices) wait_for_copies<kStages - 1>();
    __syncthreads();
  }

  // This warp's first, counted from the piece's.
  [[nodiscard]] __device__ __forceinline__ int own_key(int pass) const {
    return pass * kKeys + warp_ / kSlices * kWarpKeys;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_keys(int pass) const {
    return static_cast<unsigned>(own_key(pass)) < static_cast<unsigned>(keys_);
  }
  [[nodiscard]] __device__ __forceinline__ Merge merge() const {
    return {work_.p, memory_ + kMergeOffset, memory_ + kFixedBytes, kStages * kStageBytes};
  }
  [[nodiscard]] __device__ __forceinline__ Common& common() const { return *reinterpret_cast<Common*>(memory_); }
  [[nodiscard]] __device__ __forceinline__ Queries queries() const {
    return {reinterpret_cast<uint16_t*>(memory_ + sizeof(Common) + warp_ % kSlices * Queries::kBytes)};
  }
  __device__ __forceinline__ static Tile tile_at(uint8_t* address) { return {reinterpret_cast<uint16_t*>(address)}; }

  __device__ __forceinline__ void fetch_queries() const {
    load_queries<kKeyColumns>(work_, 0, kRows, queries(), ColumnSlice<kSlices>{warp_ % kSlices});
    if constexpr (kNarrows<kType>) {
      __syncwarp();
      const float unit = narrow_rows<kKeyColumns>(queries());
      if (lane_index() == 0) common().query_units[warp_ % kSlices] = unit;
    }
  }

  template <Loop kLoop>
  __device__ __forceinline__ void refill(uint8_t* stage, int pass, int side) {
    // ptxas 13.0 makes an illegal instruction of a copy with a cache policy, if a uniform register is in its address.
    // This hides that the stage is the same for all lanes.
    stage = static_cast<uint8_t*>(__cvta_shared_to_generic(kept(shared_address(stage) + lane_index()) - lane_index()));
    if (side == 0) pages_.open(pass);
    const Loader loader(work_, pages_.group(pass), {warp_ % kSlices});
    const Tile tile = tile_at(stage);
    if constexpr (kFloat8) {
      loader.template start_contiguous<uint8_t>(0, tile);
      if (!work_.p.call.values_in_keys) loader.template start_contiguous<uint8_t>(1, tile_at(stage + Tile::kBytes));
    } else if constexpr (kLoop == Loop::kAny) {
      loader.start(side, tile);
    } else if constexpr (kLoop == Loop::kContiguous) {
      loader.template start_contiguous<uint16_t>(side, tile);
    } else if (side == 0) {
      loader.template start_chunked<uint16_t>(0, ChunkedTile{tile.data});
    } else {
      loader.template start_sideways<uint16_t>(SidewaysTile{tile.data});
    }
  }

  template <Loop kLoop>
  __device__ __forceinline__ void multiply(uint8_t* stage, int side, int sides) {
    const int key = first_key_ + own_key(pass_);
    const Tile tile = tile_at(stage);
    wait_for_copies<kStages - 1>();
    const float unit = kLoop == Loop::kAny ? Loader(work_).settle(side, key, tile) : 1;
    __syncwarp();
    if constexpr (kFloat8) {
      if (work_.p.call.spec.cache_type == CacheType::kE4m3) {
        multiply_bytes<Float8::kE4m3>(stage, key);
      } else {
        multiply_bytes<Float8::kE5m2>(stage, key);
      }
    } else if constexpr (kLoop != Loop::kSplit) {
      if (side == 0) weigh(tile, key, unit);
      if (side == sides - 1) Products::add_values(weights_, tile, unit, band_);
    } else if (side == 0) {
      weigh(ChunkedTile{tile.data}, key, 1);
    } else {
      clear_values<kValueColumns>(SidewaysTile{tile.data}, [&](int own) { return work_.has_key(key + own); });
      __syncwarp();
      Products::add_values(weights_, SidewaysTile{tile.data}, 1, band_);
    }
    __syncwarp();
  }

  template <typename Keys>
  __device__ __forceinline__ void weigh(Keys keys, int key, float unit) {
    typename Products::Scores scores = {};
    Products::multiply_keys(queries(), keys, kNarrows<kType> ? unit * common().query_units[warp_ % kSlices] : 1,
                            scores);
    if constexpr (kSlices > 1) add_slices(pass_ & 1, scores[0]);
    Products::weigh(scores, key, common().bounds, band_, weights_);
  }

  template <Float8 kKind>
  __device__ __forceinline__ void multiply_bytes(uint8_t* stage, int key) {
    using Narrow = Float8Products<kKeyColumns, kType, kKind>;
    typename Products::Scores scores = {};
    Narrow::multiply_keys(queries(), tile_at(stage), scores);
    Products::weigh(scores, key, common().bounds, band_, weights_);
    Narrow::add_values(weights_, tile_at(stage + (work_.p.call.values_in_keys ? 0 : Tile::kBytes)), band_[0]);
  }

  __device__ __forceinline__ void meet_slices() const {
    NamedBarrier{1 + warp_ / kSlices, kSlices * kWarpThreads}.sync();
  }

  // Every slice adds in the same order, so all get the same weights. None can be two passes ahead of another.
  __device__ __forceinline__ void add_slices(int parity, float (&scores)[8]) const {
    float4* all = common().scores + (parity * kWarps + warp_ / kSlices * kSlices) * 2 * kWarpThreads + lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* own = scores + 4 * half;
      all[(warp_ % kSlices * 2 + half) * kWarpThreads] = {own[0], own[1], own[2], own[3]};
    }
    meet_slices();
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      const float4 part = all[i * kWarpThreads];
      const float more[4] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) scores[i % 2 * 4 + j] = i < 2 ? more[j] : scores[i % 2 * 4 + j] + more[j];
    }
  }

  const AttentionWork& work_;
  uint8_t* memory_;
  int warp_;
  int first_key_;
  int keys_;
  uint8_t* ring_;
  RingPosition position_;
  int pass_ = -1;
  Pages pages_;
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
