// The producer warpgroup of Hopper's attention kernels, and their shared memory. It takes one piece after another from
// the queue, and fills two pipelines: one with each piece's queries, and one with its keys and values by turns. It runs
// ahead into the next piece while the consumers finish the last.
//
// A whole group of 16 keys in one page comes by TMA. Any other comes by cp.async, which can leave single keys out.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/copy/pipeline.cuh"
#include "cuda/ops/attention/loaders.cuh"

namespace tw::gpu {

inline constexpr int kGroupThreads = 4 * kWarpThreads;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kWgmmaThreads = (kConsumerWarps + kLoadingWarps) * kWarpThreads;
inline constexpr int kSwizzleBytes = 1024;  // Tiles start at multiples of this.
inline constexpr int kProducerBarrier = 1;  // Consumers number theirs from the next on.

// A `Shape` has kRows, kKeys, kKeyColumns, kValueColumns, kQueryStages, kSpareBytes for the consumers, and kType.
template <typename Shape>
struct WgmmaMemory {
  using Queries = PanelTile<Shape::kRows, Shape::kKeyColumns>;
  using Stage = PanelTile<Shape::kKeys, Shape::kKeyColumns>;
  static constexpr int kSpareOffset = kSwizzleBytes + Shape::kQueryStages * Queries::kBytes;
  static constexpr int kFixedBytes = kSpareOffset + Shape::kSpareBytes;
  static constexpr int kPieces = 4;  // One more than there are stages of queries, at least.

  struct Common {
    Pipeline keys;
    Pipeline queries;  // A full stage also says that its piece may be read.
    Dealer<false> dealer;
    Piece pieces[kPieces];
  };
  static_assert(sizeof(Common) <= kSwizzleBytes && kFixedBytes % kSwizzleBytes == 0);

  uint8_t* memory;

  [[nodiscard]] __device__ __forceinline__ Common& common() const { return *reinterpret_cast<Common*>(memory); }
  [[nodiscard]] __device__ __forceinline__ Piece& piece(int number) const {
    return common().pieces[number & (kPieces - 1)];
  }
  [[nodiscard]] __device__ __forceinline__ Queries queries(int stage) const {
    return {reinterpret_cast<uint16_t*>(memory + kSwizzleBytes + stage * Queries::kBytes)};
  }
  // From one of its groups of keys on.
  [[nodiscard]] __device__ __forceinline__ Stage stage(int index, int group = 0) const {
    return {reinterpret_cast<uint16_t*>(memory + kFixedBytes + index * Stage::kBytes +
                                        group * kWarpKeys * Stage::Panel::kRowBytes)};
  }

  __device__ __forceinline__ static RingPosition query_position(int number) {
    return {number % Shape::kQueryStages, static_cast<uint32_t>(number / Shape::kQueryStages) & 1};
  }

  // By all threads, as the kernel starts.
  __device__ __forceinline__ void set_up() const {
    if (thread_index() == 0) {
      common().keys.init(kConsumerWarps, kLoadingThreads);
      common().queries.init(kConsumerWarps, 2 * kLoadingThreads);
      Mbarrier::publish();
    }
    __syncthreads();
    wait_for_predecessor();
    admit_successor();
  }
};

template <typename Shape>
class Producer {
  using Memory = WgmmaMemory<Shape>;
  using Loader = KeyLoader<Shape::kKeyColumns, Shape::kValueColumns, Shape::kType>;
  static constexpr int kGroups = Shape::kKeys / kPassKeys;  // Of each warp, in a stage.

 public:
  // With one `sides`, the values are read from the keys' stage.
  __device__ __forceinline__ Producer(const MappedAttentionParams& p, Memory shared, int warp, int sides)
      : p_(p), shared_(shared), warp_(warp), sides_(sides) {}

  __device__ __forceinline__ void run() {
    constexpr int kWarpRows = Shape::kRows / kLoadingWarps;
#pragma unroll 1
    for (int number = 0;; ++number) {
      const AttentionWork work{p_, shared_.piece(number)};
      if (warp_ == 0) shared_.common().dealer.deal(p_, number, shared_.piece(number));
      NamedBarrier{kProducerBarrier, kLoadingThreads}.sync();
      const bool is_last = warp_uniform(work.rows()) == 0;
      const int first_key = warp_uniform(work.piece.first_key);
      const int end_key = warp_uniform(work.piece.end_key);
      const RingPosition at = Memory::query_position(number);
      Loader loader(work, warp_);
      shared_.common().queries.wait_until_free(at);
      if (first_key < end_key)
        load_queries<kWarpRows, Shape::kKeyColumns>(work, warp_ * kWarpRows, shared_.queries(at.stage));
      // One arrival is for the asynchronous copies, and one for the ordinary stores.
      shared_.common().queries.full(at.stage).arrive_after_copies();
      shared_.common().queries.full(at.stage).arrive();
      if (is_last) break;
      if (p_.uses_tma) {
        stream_pages(work, loader, first_key, end_key);
      } else {
        stream_octets(loader, first_key, end_key);
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  // A warp's in one stage. An array would lie in local memory, since the loops over them are not unrolled.
  struct Groups {
    static_assert(kGroups <= 2);
    KeyGroup first;
    KeyGroup last;

    __device__ __forceinline__ explicit Groups(Loader& loader)
        : first(loader.next_group()), last(kGroups == 2 ? loader.next_group() : first) {}
    __device__ __forceinline__ KeyGroup operator[](int index) const {
      return {index == 0 ? first.key : last.key, index == 0 ? first.block : last.block};
    }
  };

  [[nodiscard]] __device__ __forceinline__ Pipeline& pipeline() const { return shared_.common().keys; }
  [[nodiscard]] __device__ __forceinline__ Memory::Stage tile(int stage, int group) const {
    return shared_.stage(stage, group * kLoadingWarps + warp_);
  }

  __device__ __forceinline__ void stream_pages(const AttentionWork& work, Loader& loader, int key, int end_key) {
    const int head = warp_uniform(work.piece.head);
#pragma unroll 1
    for (; key < end_key; key += Shape::kKeys) {
      const Groups groups(loader);
#pragma unroll 1
      for (int side = 0; side < sides_; ++side) {
        pipeline().wait_until_free(at_);
        Mbarrier& full = pipeline().full(at_.stage);
#pragma unroll 1
        for (int group = 0; group < kGroups; ++group) {
          const KeyGroup own = groups[group];
          if (in_all_lanes(p_.call.has_block(own.block))) {
            const int position = p_.call.block_size.remainder(warp_uniform(own.key));
            const MapPlace place{&p_.maps[side], {0, position, head, warp_uniform(own.block)}};
            if (elect_one()) request(place, side, tile(at_.stage, group), full);
          } else {
            loader.start_contiguous(side, own, tile(at_.stage, group));
          }
          __syncwarp();
        }
        full.arrive_after_copies();
        at_.advance(p_.stages);
      }
    }
  }

  __device__ __forceinline__ static void request(const MapPlace& place, int side, Memory::Stage to, Mbarrier& full) {
    const int columns = side == 0 ? Shape::kKeyColumns : Shape::kValueColumns;
    full.expect(kWarpKeys * columns * 2);
#pragma unroll
    for (int column = 0; column < Shape::kKeyColumns; column += kTmaTileColumns) {
      if (column < columns)
        MapPlace{place.map, {column, place.at[1], place.at[2], place.at[3]}}.load(to.address({0, column}), full);
    }
  }

  // A stage that must be converted is passed on only once the next has been requested, which hides its latency.
  __device__ __forceinline__ void stream_octets(Loader& loader, int key, int end_key) {
    const bool converts =
        is_float8(p_.call.spec.cache_type) || p_.paths[0] > CachePath::kChunked || p_.paths[1] > CachePath::kChunked;
    int last_stage = -1;
#pragma unroll 1
    for (; key < end_key; key += Shape::kKeys) {
      const Groups groups(loader);
#pragma unroll 1
      for (int side = 0; side < sides_; ++side) {
        pipeline().wait_until_free(at_);
#pragma unroll 1
        for (int group = 0; group < kGroups; ++group) loader.start(side, groups[group], tile(at_.stage, group));
        if (converts) {
          commit_copies();
          wait_for_copies<1>();
          if (last_stage >= 0) pass_on(loader, last_stage, side, key);
          last_stage = at_.stage;
        } else {
          pipeline().full(at_.stage).arrive_after_copies();
        }
        at_.advance(p_.stages);
      }
    }
    if (last_stage < 0) return;
    wait_for_copies<0>();
    pass_on(loader, last_stage, 0, key);
  }

  // The stage before the one with this side and key.
  __device__ __forceinline__ void pass_on(const Loader& loader, int stage, int next_side, int next_key) const {
    const int side = next_side == 0 ? sides_ - 1 : 0;
    const int key = next_key - (next_side == 0 ? Shape::kKeys : 0) + warp_ * kWarpKeys;
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) loader.settle(side, key + group * kPassKeys, tile(stage, group));
    pipeline().full(stage).arrive();
  }

  const MappedAttentionParams& p_;
  Memory shared_;
  int warp_;
  int sides_;
  RingPosition at_;
};

}  // namespace tw::gpu
