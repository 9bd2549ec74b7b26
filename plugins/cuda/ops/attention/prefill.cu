// Paged attention for prefill without wgmma, as in FlashAttention-2. Each warp has 16 or 32 rows of its own. The warps
// load 64 keys and values at a time into a shared pipeline stage, and all multiply it with mma.sync.
#include "cuda/copy/ring.h"
#include "cuda/ops/attention/band_products.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/loaders.cuh"

namespace tw::gpu {
namespace {

template <int kSizes, ComputeType kType>
class PrefillBlock {
  static constexpr int kKeyColumns = key_size(kSizes);
  static constexpr int kValueColumns = value_size(kSizes);
  static constexpr bool kCopiesAhead = kHas<Feature::kAsyncCopy>;
  // Two bands halve the reads of shared memory, where there are the registers and the room for their queries.
  static constexpr int kBands = kKeyColumns <= 128 && kCopiesAhead ? 2 : 1;
  static constexpr int kRows = kLoadingWarps * kBands * 16;
  // At a time. Beside many sums, the scores of a whole pass would spill. Narrowed groups each have their own unit.
  static constexpr int kKeys = kNarrows<kType> ? kWarpKeys : kPassKeys / (kBands * kValueColumns > 128 ? 2 : 1);
  using Tile = AttentionTile<kPassKeys, kKeyColumns>;
  using Queries = AttentionTile<kRows, kKeyColumns>;
  using Products = BandProducts<kKeyColumns, kValueColumns, kKeys, kBands, kType>;
  using Band = Products::Band;
  using Loader = KeyLoader<kKeyColumns, kValueColumns, kType>;

  // The start of shared memory. The queries follow, and then the stages of keys and values.
  struct alignas(128) Common {
    Desk<false> desk;
    float units[2][kLoadingWarps];  // Of the only stage's groups, if they are narrowed.
  };

 public:
  static constexpr bool kIsBuilt = true;
  static constexpr AttentionEntry kEntry{.name = "mma_attention_prefill",
                                         .type = kType,
                                         .head_size = kKeyColumns,
                                         .value_size = kValueColumns,
                                         .rows = kRows,
                                         .keys = kPassKeys,
                                         .threads = kLoadingThreads,
                                         .fixed_bytes = sizeof(Common) + Queries::kBytes,
                                         .stage_bytes = 2 * Tile::kBytes,
                                         .most_stages = kCopiesAhead ? 3 : 1,
                                         .most_resident = 2};

  __device__ __forceinline__ static void run(const AttentionParams& p, uint8_t* memory) {
    auto& desk = reinterpret_cast<Common*>(memory)->desk;
    wait_for_predecessor();
    admit_successor();
#pragma unroll 1
    for (int dealt = 0;; ++dealt) {
      if (warp_index() == 0) desk.deal(p, dealt);
      __syncthreads();
      if (warp_uniform(desk.piece.tile.rows) == 0) return;
      const AttentionWork work{p, desk.piece};
      PrefillBlock(work, memory, warp_index(), std::make_integer_sequence<int, kBands>()).attend_to_all();
      __syncthreads();
    }
  }

 private:
  template <int... kBand>
  __device__ __forceinline__ PrefillBlock(const AttentionWork& work, uint8_t* memory, int warp,
                                          std::integer_sequence<int, kBand...> /*bands*/)
      : work_(work),
        memory_(memory),
        warp_(warp),
        bounds_(work, first_row(), kBands * 16),
        bands_{Band(work, first_row() + 16 * kBand)...} {}

  __device__ __forceinline__ void attend_to_all() {
    const int first_key = warp_uniform(work_.piece.first_key);
    const int end_key = warp_uniform(work_.piece.end_key);
    PageWalk<kPassKeys> pages(work_, warp_);
    if (first_key < end_key) fetch_queries();
    // The first passes only fill the ring. With one stage, a pass waits for its own copies.
    const int stages = work_.p.stages;
    const int ahead = (stages - 1) * kPassKeys;
    RingPosition filled;
    RingPosition emptied;
    int key = first_key < end_key ? first_key - ahead : end_key;
    attend_in_segments(bands_, [&]() TW_INLINE_LAMBDA {
#pragma unroll 1
      while (key < end_key) {
        if (stages == 1) __syncthreads();
        if (stages > 1 && key >= first_key) receive(emptied.stage, key);
        if (key + ahead < end_key) refill(pages.next(), filled.stage);
        commit_copies();
        filled.advance(stages);
        key += kPassKeys;
        if (key <= first_key) continue;
        if (stages == 1) receive(0, key - kPassKeys);
        attend_to_stage(emptied.stage, key - kPassKeys);
        emptied.advance(stages);
        if (starts_segment(key, kPassKeys)) break;
      }
      return key < end_key;
    });
#pragma unroll
    for (const Band& band : bands_) band.write();
  }

  [[nodiscard]] __device__ __forceinline__ int first_row() const { return warp_ * kBands * 16; }
  [[nodiscard]] __device__ __forceinline__ Common& common() const { return *reinterpret_cast<Common*>(memory_); }
  // These two start at a row that is a multiple of 16.
  [[nodiscard]] __device__ __forceinline__ Queries queries(int row) const {
    return {reinterpret_cast<uint16_t*>(memory_ + sizeof(Common) + row * Queries::byte_offset({16, 0}) / 16)};
  }
  [[nodiscard]] __device__ __forceinline__ Tile tile(int stage, int side, int row) const {
    return {reinterpret_cast<uint16_t*>(memory_ + kEntry.fixed_bytes + (2 * stage + side) * Tile::kBytes +
                                        row * (Tile::byte_offset({16, 0}) / 16))};
  }

  __device__ __forceinline__ void fetch_queries() {
    load_queries<kKeyColumns>(work_, first_row(), kBands * 16, queries(0));
    if constexpr (kNarrows<kType>) {
      __syncwarp();
      query_unit_ = narrow_rows<kKeyColumns>(queries(first_row()));
    }
  }

  __device__ __forceinline__ void refill(KeyGroup group, int stage) const {
    const Loader loader(work_, group);
#pragma unroll 1
    for (int side = 0; side < 2; ++side) loader.start(side, tile(stage, side, warp_ * kWarpKeys));
  }

  // The oldest stage that is on its way.
  __device__ __forceinline__ void receive(int stage, int stage_key) const {
    wait_for_copies<0, 1>(work_.p.stages - 2);
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const float unit =
          Loader(work_).settle(side, stage_key + warp_ * kWarpKeys, tile(stage, side, warp_ * kWarpKeys));
      if (kNarrows<kType> && lane_index() == 0) common().units[side][warp_] = unit;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void attend_to_stage(int stage, int stage_key) {
#pragma unroll 1
    for (int done = 0; done < kPassKeys; done += kKeys) attend(stage, stage_key, done);
  }

  // To `kKeys` keys, from the stage's `own` on.
  __device__ __forceinline__ void attend(int stage, int stage_key, int own) {
    if (stage_key + own >= bounds_.end) return;
    const auto unit = [&](int side) { return kNarrows<kType> ? common().units[side][own / kWarpKeys] : 1; };
    typename Products::Scores scores = {};
    typename Products::Weights weights;
    Products::multiply_keys(queries(first_row()), tile(stage, 0, own), query_unit_ * unit(0), scores);
    Products::weigh(scores, stage_key + own, bounds_, bands_, weights);
    Products::add_values(weights, tile(stage, 1, own), unit(1), bands_);
  }

  const AttentionWork& work_;
  uint8_t* memory_;
  int warp_;
  float query_unit_ = 1;
  KeyBounds bounds_;
  Band bands_[kBands];
};

}  // namespace

std::vector<AttentionEntry> prefill_entries() {
  std::vector<AttentionEntry> entries;
  add_entries<PrefillBlock, sizes(64, 64), sizes(96, 96), sizes(128, 128), sizes(192, 128), sizes(256, 256)>(entries);
  return entries;
}

}  // namespace tw::gpu
