// Paged attention for prefill below Hopper, as in FlashAttention-2. Each warp has 16 or 32 rows of its own. The warps
// load 64 keys and values at a time into a shared pipeline stage, and all multiply it with mma.sync.
#include "cuda/copy/ring.h"
#include "cuda/ops/attention/band_products.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/loaders.cuh"

namespace tw::gpu {
namespace {

template <int kHeadSize, ComputeType kType>
class PrefillBlock {
  static constexpr bool kCopiesAhead = kHas<Feature::kAsyncCopy>;
  // Two bands halve the reads of shared memory, where there are the registers and the room for their queries.
  static constexpr int kBands = kHeadSize <= 128 && kCopiesAhead ? 2 : 1;
  // At a time. Beside many sums, the scores of a whole pass would spill.
  static constexpr int kKeys = kBands * kHeadSize > 128 ? kPassKeys / 2 : kPassKeys;
  static constexpr int kPitch = kHeadSize + 8;  // The padding spreads a column over the banks.
  using Tile = SharedTile<uint16_t, kPassKeys, kPitch>;
  using Products = BandProducts<kHeadSize, kKeys, kBands, kType>;
  using Band = Products::Band;

  static constexpr int kRows = kLoadingWarps * kBands * 16;

 public:
  static constexpr FlashEntry kEntry{.name = "mma_attention_prefill",
                                     .type = kType,
                                     .head_size = kHeadSize,
                                     .rows = kRows,
                                     .keys = kPassKeys,
                                     .threads = kLoadingThreads,
                                     .fixed_bytes = kRows * Tile::kRowBytes,
                                     .stage_bytes = 2 * Tile::kBytes,
                                     .most_stages = kCopiesAhead ? 3 : 1,
                                     .most_resident = 2};

  __device__ __forceinline__ static void run(const AttentionParams& p, uint8_t* memory) {
    wait_for_predecessor();
    admit_successor();
    const AttentionWork work(p, kRows, kPassKeys);
    if (work.tile.rows <= 0) return;
    PrefillBlock(work, reinterpret_cast<uint16_t*>(memory), warp_index(), std::make_integer_sequence<int, kBands>())
        .attend_to_all();
  }

 private:
  template <int... kBand>
  __device__ __forceinline__ PrefillBlock(const AttentionWork& work, uint16_t* memory, int warp,
                                          std::integer_sequence<int, kBand...> /*bands*/)
      : work_(work),
        memory_(memory),
        warp_(warp),
        first_row_(warp * kBands * 16),
        bounds_(work, first_row_, kBands * 16),
        bands_{Band(work, first_row_ + 16 * kBand)...} {}

  __device__ __forceinline__ void attend_to_all() {
    KeyLoader<kHeadSize, kType> loader(work_, warp_);
    load_queries<kBands * 16, kHeadSize>(work_, first_row_, Tile{memory_});
    // The first passes only fill the ring. With one stage, a pass waits for its own copies.
    const int stages = work_.p.stages;
    const int ahead = (stages - 1) * kPassKeys;
    RingPosition filled;
    RingPosition emptied;
    int key = work_.first_key - ahead;
    attend_in_segments(bands_, [&]() TW_INLINE_LAMBDA {
#pragma unroll 1
      while (key < work_.end_key) {
        if (stages == 1) __syncthreads();
        if (stages > 1 && key >= work_.first_key) receive(loader, emptied.stage);
        if (key + ahead < work_.end_key) refill(loader, filled.stage);
        OctetTransfer<uint16_t>::commit();
        filled.advance(stages);
        key += kPassKeys;
        if (key <= work_.first_key) continue;
        if (stages == 1) receive(loader, 0);
#pragma unroll 1
        for (int done = 0; done < kPassKeys; done += kKeys) attend(emptied.stage, key - kPassKeys, done);
        emptied.advance(stages);
        if (starts_segment(key, kPassKeys)) break;
      }
      return key < work_.end_key;
    });
#pragma unroll
    for (const Band& band : bands_) band.write();
  }

  [[nodiscard]] __device__ __forceinline__ Tile tile(int stage, int side) const {
    return {memory_ + (kRows + (2 * stage + side) * kPassKeys) * kPitch};
  }

  __device__ __forceinline__ void refill(KeyLoader<kHeadSize, kType>& loader, int stage) const {
    const KeyPlaces places = loader.next_pass();
#pragma unroll
    for (int side = 0; side < 2; ++side) loader.start(side, places, tile(stage, side), warp_ * kWarpKeys);
  }

  // The oldest stage that is on its way.
  __device__ __forceinline__ void receive(const KeyLoader<kHeadSize, kType>& loader, int stage) const {
    wait_for_copies<0, 1>(work_.p.stages - 2);
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      if (loader.widens(side)) loader.widen(tile(stage, side), warp_ * kWarpKeys);
    }
    __syncthreads();
  }

  // To `kKeys` keys, from the stage's `own` on.
  __device__ __forceinline__ void attend(int stage, int stage_key, int own) {
    if (stage_key + own >= bounds_.end) return;
    typename Products::Weights weights;
    Products::weigh_keys(Tile{memory_ + first_row_ * kPitch}, Tile{tile(stage, 0).address({own, 0})}, stage_key + own,
                         bounds_, bands_, weights);
    Products::add_values(weights, Tile{tile(stage, 1).address({own, 0})}, bands_);
  }

  const AttentionWork& work_;
  uint16_t* memory_;  // The queries, then stages of keys and values.
  int warp_;
  int first_row_;
  KeyBounds bounds_;
  Band bands_[kBands];
};

}  // namespace

std::vector<FlashEntry> prefill_entries() { return list_entries<PrefillBlock, 64, 96, 128, 256>(); }

}  // namespace tw::gpu
