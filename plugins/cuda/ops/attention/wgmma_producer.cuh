// The producer warpgroup of Hopper's attention kernels. It takes one piece after another from the queue, and fills two
// pipelines: one with each piece's queries, and one with its keys and values by turns. It runs ahead into the next
// piece while the consumers finish the last.
//
// If TMA can fetch the pages, two warps do that, while the other two find the next piece and load its queries. Any
// other cache takes all four, with cp.async.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/ops/attention/wgmma_memory.cuh"

namespace tw::gpu {

template <typename Shape>
class Producer {
  using Memory = WgmmaMemory<Shape>;
  using Loader = KeyLoader<Shape::kKeyColumns, Shape::kValueColumns, Shape::kType>;

 public:
  // With one `sides`, the values are read from the keys' stage.
  __device__ __forceinline__ Producer(const MappedAttentionParams& p, Memory shared, int warp, int sides)
      : p_(p), shared_(shared), warp_(warp), sides_(sides) {}

  __device__ __forceinline__ void run() {
    const bool deals = warp_ < warps_for_a_job(p_);
#pragma unroll 1
    for (int number = 0;; ++number) {
      const AttentionWork work{p_, shared_.piece(number)};
      if (deals) {
        open_piece(work, number);
      } else {
        dealt().sync();
      }
      if (warp_uniform(work.rows()) == 0) break;
      const int first_key = warp_uniform(work.piece.first_key);
      const int end_key = warp_uniform(work.piece.end_key);
      if (p_.call.spec.cache_type == CacheType::kE4m3 && p_.paths[0] == CachePath::kContiguous &&
          p_.paths[1] == CachePath::kContiguous) {
        stream_octets<true>(work, first_key, end_key);
      } else if (!p_.uses_tma) {
        stream_octets<false>(work, first_key, end_key);
      } else if (deals) {
        wanted().sync();
      } else {
        stream_pages(work, first_key, end_key);
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  static constexpr int kStageGroups = Shape::kKeys / kWarpKeys;

  // Between the two pairs of warps: the next piece is there to be read, or is soon needed.
  __device__ __forceinline__ static RoleBarrier dealt() { return {kProducerBarrier - 1, kLoadingThreads}; }
  __device__ __forceinline__ static RoleBarrier wanted() { return {kProducerBarrier, kLoadingThreads}; }
  [[nodiscard]] __device__ __forceinline__ Pipeline& pipeline() const { return shared_.common().keys; }

  __device__ __forceinline__ void open_piece(const AttentionWork& work, int number) const {
    if (warp_ == 0) shared_.common().dealer.deal(p_, number, shared_.piece(number));
    NamedBarrier{kProducerBarrier - 2, warps_for_a_job(p_) * kWarpThreads}.sync();
    if (p_.uses_tma) dealt().arrive();
    const RingPosition at = Memory::query_position(number);
    const int rows = p_.uses_tma ? Shape::kRows / kPagingWarps : Shape::kRows / kLoadingWarps;
    shared_.common().queries.wait_until_free(at);
    if (in_any_lane(work.piece.first_key < work.piece.end_key))
      load_queries<Shape::kKeyColumns>(work, warp_ * rows, rows, shared_.queries(at.stage));
    // One arrival is for the asynchronous copies, and one for the ordinary stores.
    shared_.common().queries.full(at.stage).arrive_after_copies();
    shared_.common().queries.full(at.stage).arrive();
  }

  // A lane looks up one of the warp's groups, a pass ahead. TMA gives zeros for a block outside the cache.
  __device__ __forceinline__ void stream_pages(const AttentionWork& work, int key, int end_key) {
    // Sooner, the piece would be taken from a block that may be free first. Later, the consumers would wait for it.
    constexpr int kLeadKeys = 3 * Shape::kKeys;
    constexpr int kGroups = kStageGroups / kPagingWarps;
    const int first_group = (warp_ - kPagingWarps) * kGroups;
    const int own = (first_group + lane_index() % kGroups) * kWarpKeys;
    const int head = warp_uniform(work.piece.head);
    const auto look_up = [&](int first) {
      return first + kWarpKeys > work.piece.lowest_key && first < work.piece.key_limit ? *table_entry(work, first) : -1;
    };
    int block = look_up(key + own);
    if (end_key - key <= kLeadKeys) wanted().arrive();
#pragma unroll 1
    while (key < end_key) {
      const bool is_whole = work.has_key(key + own) && work.has_key(key + own + kWarpKeys - 1);
      const uint32_t ragged = lanes_where(block != -1 && !is_whole) & ((1 << kGroups) - 1);
      MapPlace pages[kGroups];
#pragma unroll
      for (int i = 0; i < kGroups; ++i)
        pages[i] = {nullptr,
                    {0, p_.call.block_size.remainder(key + (first_group + i) * kWarpKeys), head,
                     __shfl_sync(kWholeWarp, block, i)}};
      block = look_up(key + Shape::kKeys + own);
#pragma unroll 1
      for (int side = 0; side < sides_; ++side) {
        pipeline().wait_until_free(at_);
        if (elect_one()) request(pages, side, first_group, ragged);
        __syncwarp();
#pragma unroll 1
        for (uint32_t left = ragged; left != 0; left &= left - 1)
          start_ragged(work, side, key, first_group + __ffs(static_cast<int>(left)) - 1);
        pipeline().full(at_.stage).arrive_after_copies();
        at_.advance(p_.stages);
      }
      key += Shape::kKeys;
      if (const int left = end_key - key; left <= kLeadKeys && left > kLeadKeys - Shape::kKeys) wanted().arrive();
    }
  }

  template <int kGroups>
  __device__ __forceinline__ void request(const MapPlace (&pages)[kGroups], int side, int first_group,
                                          uint32_t ragged) const {
    const int columns = side == 0 ? Shape::kKeyColumns : Shape::kValueColumns;
    Mbarrier& full = pipeline().full(at_.stage);
    full.expect((kGroups - __popc(ragged)) * kWarpKeys * columns * 2);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      if ((ragged >> i & 1) != 0) continue;
      MapPlace box = pages[i];
      box.map = &p_.maps[side];
#pragma unroll
      for (int column = 0; column < Shape::kKeyColumns; column += kTmaTileColumns) {
        box.at[0] = column;
        if (column < Shape::kValueColumns || side == 0)
          box.load(shared_.stage(at_.stage, first_group + i).address({0, column}), full);
      }
    }
  }

  // Only cp.async can leave single keys out.
  __device__ __forceinline__ void start_ragged(const AttentionWork& work, int side, int key, int group) const {
    const Loader loader(work, PageWalk<0>(work, quotient(key - work.piece.first_key, kWarpKeys) + group).next());
    loader.template start_contiguous<uint16_t>(side, shared_.stage(at_.stage, group));
  }

  // A stage that must be converted is passed on only once the next has been requested, which hides its latency. The
  // commonest of those, `kPlainFloat8`, has a loop of its own, since these warps have few instructions to spare.
  template <bool kPlainFloat8>
  __device__ __forceinline__ void stream_octets(const AttentionWork& work, int key, int end_key) {
    constexpr int kGroups = kStageGroups / kLoadingWarps;
    constexpr int kUnrolled = kPlainFloat8 ? 2 : 1;
    static_assert(kGroups <= 2);
    const bool converts = kPlainFloat8 || is_float8(p_.call.spec.cache_type) || p_.paths[0] > CachePath::kChunked ||
                          p_.paths[1] > CachePath::kChunked;
    PageWalk<Shape::kKeys> pages(work, warp_, (kGroups - 1) * kPassKeys);
    int last_stage = -1;
#pragma unroll 1
    for (; key < end_key; key += Shape::kKeys) {
      const KeyGroup both = pages.next();
#pragma unroll 1
      for (int side = 0; side < sides_; ++side) {
        pipeline().wait_until_free(at_);
#pragma unroll kUnrolled
        for (int i = 0; i < kGroups; ++i) {
          const Loader loader(work, {both.key, both.block, i * kWarpKeys});
          const typename Memory::Stage to = shared_.stage(at_.stage, i * kLoadingWarps + warp_);
          kPlainFloat8 ? loader.template start_contiguous<uint8_t>(side, to) : loader.start(side, to);
        }
        if (converts) {
          commit_copies();
          wait_for_copies<1>();
          if (last_stage >= 0) pass_on<kPlainFloat8>(work, last_stage, side, key);
          last_stage = at_.stage;
        } else {
          pipeline().full(at_.stage).arrive_after_copies();
        }
        at_.advance(p_.stages);
      }
    }
    if (last_stage < 0) return;
    wait_for_copies<0>();
    pass_on<kPlainFloat8>(work, last_stage, 0, key);
  }

  // The stage before the one with this side and key.
  template <bool kPlainFloat8>
  __device__ __forceinline__ void pass_on(const AttentionWork& work, int stage, int next_side, int next_key) const {
    constexpr int kUnrolled = kPlainFloat8 ? 2 : 1;
    const int side = next_side == 0 ? sides_ - 1 : 0;
    const int key = next_key - (next_side == 0 ? Shape::kKeys : 0);
    __syncwarp();
#pragma unroll kUnrolled
    for (int i = 0; i < kStageGroups / kLoadingWarps; ++i) {
      const int group = i * kLoadingWarps + warp_;
      if constexpr (kPlainFloat8) {
        widen_rows<Shape::kKeyColumns, Shape::kType>(shared_.stage(stage, group), Float8::kE4m3);
      } else {
        Loader(work).settle(side, key + group * kWarpKeys, shared_.stage(stage, group));
      }
    }
    pipeline().full(stage).arrive();
  }

  const MappedAttentionParams& p_;
  Memory shared_;
  int warp_;
  int sides_;
  RingPosition at_;
};

}  // namespace tw::gpu
