// Paged attention for prefill on Hopper, as in FlashAttention-3. A producer warpgroup loads keys and values into a ring
// of pipeline stages, with cp.async since pages may have any size. Two consumer warpgroups take 64 rows each. They run
// ping-pong: while one has the tensor cores, the other works on its softmax.
#include "cuda/copy/pipeline.cuh"
#include "cuda/ops/attention/band_softmax.cuh"
#include "cuda/ops/attention/loaders.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {
namespace {

constexpr int kGroupThreads = 4 * kWarpThreads;
constexpr int kConsumerWarps = 8;
constexpr int kRows = 16 * kConsumerWarps;
constexpr int kThreads = (kConsumerWarps + kLoadingWarps) * kWarpThreads;
constexpr int kSwizzleBytes = 1024;  // Tiles start at multiples of this.

template <int kHeadSize>
struct Shared {
  static constexpr int kKeys = kHeadSize <= 128 ? 128 : 64;  // What the registers hold beside the sums.
  using Queries = PanelTile<kRows, kHeadSize>;
  using Stage = PanelTile<kKeys, kHeadSize>;
  static constexpr int kFixedBytes = kSwizzleBytes + Queries::kBytes;

  uint8_t* memory;

  [[nodiscard]] __device__ __forceinline__ Pipeline& pipeline() const { return *reinterpret_cast<Pipeline*>(memory); }
  [[nodiscard]] __device__ __forceinline__ Queries queries() const {
    return {reinterpret_cast<uint16_t*>(memory + kSwizzleBytes)};
  }
  [[nodiscard]] __device__ __forceinline__ Stage stage(int index) const {
    return {reinterpret_cast<uint16_t*>(memory + kFixedBytes + index * Stage::kBytes)};
  }
};

template <int kHeadSize, ComputeType kType>
__device__ __forceinline__ void produce(const AttentionWork& work, Shared<kHeadSize> shared, int warp) {
  constexpr int kPasses = Shared<kHeadSize>::kKeys / kPassKeys;
  const auto finish_copies = [] {
    OctetTransfer<uint16_t>::commit();
    OctetTransfer<uint16_t>::wait<0>();
  };
  KeyLoader<kHeadSize, kType> loader(work, warp);
  RingPosition at;
  for (int key = work.first_key; key < work.end_key; key += Shared<kHeadSize>::kKeys) {
    KeyPlaces places[kPasses];
#pragma unroll
    for (KeyPlaces& own : places) own = loader.next_pass();
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      shared.pipeline().wait_until_free(at);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        loader.start(side, places[pass], shared.stage(at.stage), pass * kPassKeys + warp * kWarpKeys);
      if (loader.widens(side)) {
        finish_copies();
#pragma unroll 1
        for (int pass = 0; pass < kPasses; ++pass)
          loader.widen(shared.stage(at.stage), pass * kPassKeys + warp * kWarpKeys);
      }
      if (work.p.paths[side] == CachePath::kDirect) {
        shared.pipeline().full(at.stage).arrive_after_copies();
      } else {
        shared.pipeline().full(at.stage).arrive();
      }
      at.advance(work.p.stages);
    }
  }
  finish_copies();
}

template <int kHeadSize, ComputeType kType>
class Consumer {
  using Memory = Shared<kHeadSize>;
  static constexpr int kKeys = Memory::kKeys;
  using Band = BandSoftmax<kHeadSize, kKeys, kType>;

 public:
  __device__ __forceinline__ Consumer(const AttentionWork& work, Memory shared, int warp)
      : work_(work),
        shared_(shared),
        warp_(warp),
        bands_{{work, 16 * warp}},
        releaser_(shared.pipeline()),
        queries_(warp_uniform(shared_address(shared.queries().address({warp / 4 * 64, 0})) / 16)),
        stages_(warp_uniform(shared_address(shared.stage(0).data) / 16)) {}

  __device__ __forceinline__ void run() {
    if (work_.first_key < work_.end_key) {
      load_queries<16, kHeadSize>(work_, 16 * warp_, shared_.queries());
      OctetTransfer<uint16_t>::commit();
      const KeyBounds bounds(work_, warp_ / 4 * 64, 64);
      OctetTransfer<uint16_t>::wait<0>();
      NamedBarrier{3 + warp_ / 4, kGroupThreads}.sync();
      int key = work_.first_key;
      attend_in_segments(bands_, [&]() TW_INLINE_LAMBDA { return attend_to_segment(key, bounds); });
    }
    band().write();
  }

 private:
  __device__ __forceinline__ Band& band() { return bands_[0]; }

  // A step finds the scores of its keys, and adds the values of the step before. Returns whether keys are left.
  __device__ __forceinline__ bool attend_to_segment(int& key, const KeyBounds& bounds) {
    if (warp_ >= 4) turn(0).arrive();
    step<true, false>(key);
#pragma unroll 1
    for (key += kKeys; key < work_.end_key && !starts_segment(key, kKeys); key += kKeys) {
      if (bounds.needs_mask(key, kKeys)) {
        step<true, true>(key);
      } else {
        step<false, true>(key);
      }
    }
    if (warp_ < 4) turn(0).sync();
    const int values = receive();
    see_stages();
    multiply_values(values);
    wgmma_wait<0>();
    pin(band().sums);
    releaser_.release(values);
    return key < work_.end_key;
  }

  template <bool kMasked, bool kHasValues>
  __device__ __forceinline__ void step(int first_key) {
    const int values = kHasValues ? receive() : 0;
    const int keys = receive();
    see_stages();
    typename Band::Scores scores;
    turn(warp_ / 4).sync();
    multiply_keys(keys, scores);
    if constexpr (kHasValues) multiply_values(values);
    turn(1 - warp_ / 4).arrive();
    wgmma_wait<kHasValues ? 1 : 0>();
    pin(scores);
    releaser_.release(keys);
    if constexpr (kMasked) band().mask(first_key, scores);
    band().weigh(scores);
    if constexpr (kHasValues) {
      pin(scores);
      wgmma_wait<0>();
      pin(band().sums);
      releaser_.release(values);
      band().decay();
    }
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) Band::round(scores, i, weights_[i]);
  }

  __device__ __forceinline__ static NamedBarrier turn(int group) { return {1 + group, 2 * kGroupThreads}; }

  __device__ __forceinline__ int receive() {
    const int stage = at_.stage;
    shared_.pipeline().wait_until_full(at_);
    at_.advance(work_.p.stages);
    return stage;
  }

  // Ordinary stores and `cp.async` wrote what the tensor cores read next.
  __device__ __forceinline__ static void see_stages() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  [[nodiscard]] __device__ __forceinline__ uint32_t address_of(int stage) const {
    return stages_ + stage * (Memory::Stage::kBytes / 16);
  }

  __device__ __forceinline__ void multiply_keys(int stage, typename Band::Scores& scores) const {
    wgmma_fence();
#pragma unroll
    for (int column = 0; column < kHeadSize; column += 16) {
      const uint64_t a = wgmma_descriptor(queries_ + Memory::Queries::byte_offset({0, column}) / 16);
      const uint64_t b = wgmma_descriptor(address_of(stage) + Memory::Stage::byte_offset({0, column}) / 16);
      if (column == 0) {
        wgmma_afresh<kType, kKeys>(scores, a, b);
      } else {
        wgmma<kType, kKeys>(scores, a, b);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void multiply_values(int stage) {
    pin(band().sums);
    pin(weights_);
    wgmma_fence();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const uint32_t address = address_of(stage) + Memory::Stage::byte_offset({key, 0}) / 16;
      wgmma_transposed<kType, kHeadSize>(band().sums, weights_[key / 16],
                                         wgmma_transposed_descriptor(address, Memory::Stage::Panel::kBytes));
    }
    wgmma_commit();
  }

  const AttentionWork& work_;
  Memory shared_;
  int warp_;
  Band bands_[1];
  Pipeline::Releaser releaser_;
  uint32_t queries_;  // These two are addresses, in 16 bytes.
  uint32_t stages_;
  RingPosition at_;
  uint32_t weights_[kKeys / 16][4] = {};
};

template <int kHeadSize, ComputeType kType>
__global__ void __launch_bounds__(kThreads, 1) wgmma_attention(const __grid_constant__ AttentionParams p) {
  extern __shared__ __align__(kSwizzleBytes) uint8_t wgmma_attention_memory[];
  const Shared<kHeadSize> shared{wgmma_attention_memory};
  if (thread_index() == 0) shared.pipeline().init(kConsumerWarps, kLoadingThreads);
  wait_for_predecessor();
  admit_successor();
  const AttentionWork work(p, kRows, Shared<kHeadSize>::kKeys);
  if (work.tile.rows <= 0) return;
  __syncthreads();
  constexpr int kConsumerRegisters = kHeadSize <= 128 ? 216 : 224;  // Of the 504 that a thread of each group shares.
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    shrink_registers<504 - 2 * kConsumerRegisters>();
    produce<kHeadSize, kType>(work, shared, warp - kConsumerWarps);
  } else {
    grow_registers<kConsumerRegisters>();
    Consumer<kHeadSize, kType>(work, shared, warp).run();
  }
}

template <int kHeadSize, ComputeType kType>
FlashEntry entry() {
  using Memory = Shared<kHeadSize>;
  return {"wgmma_attention_prefill",
          reinterpret_cast<const void*>(wgmma_attention<kHeadSize, kType>),
          kType,
          kHeadSize,
          kRows,
          Memory::kKeys,
          kThreads,
          Memory::kFixedBytes,
          Memory::Stage::kBytes,
          kMaxStages,
          1};
}

}  // namespace

std::vector<FlashEntry> prefill_entries() {
  return {entry<64, ComputeType::kF16>(),   entry<64, ComputeType::kBf16>(), entry<128, ComputeType::kF16>(),
          entry<128, ComputeType::kBf16>(), entry<256, ComputeType::kF16>(), entry<256, ComputeType::kBf16>()};
}

}  // namespace tw::gpu
