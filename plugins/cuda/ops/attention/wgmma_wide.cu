// Paged attention on Hopper for heads of 512 and for MLA, whose sums need the registers of two warpgroups. Both take
// the same 64 rows, and half of the values' columns each. The leader finds the weights, and passes them to the follower
// through shared memory. The follower's product then overlaps the leader's next scores.
#include "cuda/ops/attention/wgmma_consumer.cuh"

namespace tw::gpu {
namespace {

template <int kKeySize, ComputeType kComputeType>
class Halves {
  static constexpr int kKeys = 64;
  static constexpr int kColumns = 256;
  static constexpr int kSteps = kKeys / 16;

 public:
  struct Shape {
    static constexpr ComputeType kType = kComputeType;
    static constexpr int kKeyColumns = kKeySize;
    static constexpr int kValueColumns = 2 * kColumns;
    static constexpr int kRows = 64;
    static constexpr int kKeys = Halves::kKeys;
    static constexpr int kQueryStages = 1;
    static constexpr int kSpareBytes = (kSteps + 1) * kGroupThreads * 16;  // Each thread's weights, and its state.
    static constexpr int kRegisters = 224;
  };

  __device__ __forceinline__ static int sides(const AttentionCall& call) { return call.values_in_keys ? 1 : 2; }

  __device__ __forceinline__ Halves(const AttentionParams& p, WgmmaMemory<Shape> shared, int warp)
      : feed_(p, shared),
        spare_(shared.memory + WgmmaMemory<Shape>::kSpareOffset),
        handover_(shared.common().spare),
        warp_(warp) {}

  __device__ __forceinline__ void run() {
    feed_.for_each_piece(0, [&](const AttentionWork& work) TW_INLINE_LAMBDA { attend(work); });
  }

 private:
  using Feed = ConsumerFeed<Shape, kColumns>;
  using Band = Feed::Band;

  [[nodiscard]] __device__ __forceinline__ bool leads() const { return warp_ < 4; }
  [[nodiscard]] __device__ __forceinline__ int first_column() const { return warp_ / 4 * kColumns; }

  __device__ __forceinline__ void attend(const AttentionWork& work) {
    Band band[1] = {{work, 16 * (warp_ % 4)}};
    const KeyBounds bounds(work, 0, Shape::kRows);
    const int end_key = warp_uniform(work.piece.end_key);
    int key = warp_uniform(work.piece.first_key);
    if (key < end_key) {
      attend_in_segments(band, [&]() TW_INLINE_LAMBDA {
#pragma unroll 1
        do {
          step(work.p.call, key, bounds, band[0]);
          key += kKeys;
        } while (key < end_key && !starts_segment(key, kKeys));
        return key < end_key;
      });
    }
    band[0].write(first_column());
  }

  __device__ __forceinline__ void step(const AttentionCall& call, int first_key, const KeyBounds& bounds, Band& band) {
    auto* passed = reinterpret_cast<uint4*>(spare_) + thread_index() % kGroupThreads;
    typename Feed::Weights weights;
    int stage = feed_.receive();
    if (leads()) {
      typename Band::Scores scores;
      Feed::see_stages();
      feed_.multiply_keys(stage, scores);
      wgmma_wait<0>();
      pin(scores);
      feed_.release(stage, !call.values_in_keys);
      band.cap_and_mask(first_key, bounds.needs_mask(first_key, kKeys), scores);
      band.weigh(scores);
      Feed::round(scores, weights);
      handover_.wait_until_free(at_);
#pragma unroll
      for (int i = 0; i < kSteps; ++i)
        passed[i * kGroupThreads] = {weights[i][0], weights[i][1], weights[i][2], weights[i][3]};
      passed[kSteps * kGroupThreads] = bits_as<uint4>(band.state());
      handover_.full(0).arrive();
    } else {
      feed_.release(stage, !call.values_in_keys);
      handover_.wait_until_full(at_);
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        const uint4 own = passed[i * kGroupThreads];
        weights[i][0] = own.x, weights[i][1] = own.y, weights[i][2] = own.z, weights[i][3] = own.w;
      }
      band.adopt(bits_as<float4>(passed[kSteps * kGroupThreads]));
      Pipeline::Releaser(handover_).release(0);
    }
    at_.advance(1);
    band.decay();
    if (!call.values_in_keys) stage = feed_.receive();
    Feed::see_stages();
    feed_.multiply_values(stage, weights, band, first_column());
    wgmma_wait<0>();
    pin(band.sums);
    feed_.release(stage);
  }

  Feed feed_;
  uint8_t* spare_;
  Pipeline& handover_;
  RingPosition at_;
  int warp_;
};

}  // namespace

std::vector<AttentionEntry> wide_entries() {
  constexpr const char* kName = "wgmma_attention_wide";
  return {wgmma_entry<Halves<512, ComputeType::kF16>>(kName), wgmma_entry<Halves<512, ComputeType::kBf16>>(kName),
          wgmma_entry<Halves<576, ComputeType::kF16>>(kName), wgmma_entry<Halves<576, ComputeType::kBf16>>(kName)};
}

}  // namespace tw::gpu
