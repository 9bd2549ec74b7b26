// Paged attention for prefill on Hopper, as in FlashAttention-3. The grid is persistent, and a producer warpgroup loads
// the operands (wgmma_producer.cuh). Two consumer warpgroups take 64 rows each. They run ping-pong: while one has the
// tensor cores, the other works on its softmax.
#include "cuda/ops/attention/wgmma_consumer.cuh"

namespace tw::gpu {
namespace {

template <int kSizes, ComputeType kComputeType>
class PingPong {
 public:
  struct Shape {
    static constexpr ComputeType kType = kComputeType;
    static constexpr int kKeyColumns = key_size(kSizes);
    static constexpr int kValueColumns = value_size(kSizes);
    static constexpr int kRows = 16 * kConsumerWarps;
    static constexpr int kKeys = kKeyColumns <= 128 ? 128 : 64;  // What registers and shared memory have room for.
    static constexpr int kQueryStages = kKeyColumns <= 192 ? 2 : 1;
    static constexpr int kSpareBytes = 0;
    static constexpr int kRegisters = kValueColumns <= 128 ? 216 : 232;
  };

  __device__ __forceinline__ static int sides(const AttentionCall& /*call*/) { return 2; }

  __device__ __forceinline__ PingPong(const AttentionParams& p, WgmmaMemory<Shape> shared, int warp)
      : feed_(p, shared), warp_(warp) {}

  __device__ __forceinline__ void run() {
    if (warp_ >= 4) turn(0).arrive();
    feed_.for_each_piece(warp_ / 4 * 64, [&](const AttentionWork& work) TW_INLINE_LAMBDA {
      Band band[1] = {{work, 16 * warp_}};
      const KeyBounds bounds(work, warp_ / 4 * 64, 64);
      const int end_key = warp_uniform(work.piece.end_key);
      int key = warp_uniform(work.piece.first_key);
      if (key < end_key) {
        attend_in_segments(band, [&]() TW_INLINE_LAMBDA {
          attend_to_segment(work.p.call, key, end_key, bounds, band[0]);
          return key < end_key;
        });
      }
      band[0].write();
    });
    if (warp_ < 4) turn(0).sync();
  }

 private:
  using Feed = ConsumerFeed<Shape, Shape::kValueColumns>;
  using Band = Feed::Band;
  static constexpr int kKeys = Shape::kKeys;

  // ptxas serialises wgmmas that are in flight across a branch, so each kind of step has its own code.
  enum class Step : uint8_t { kPlain, kMasked, kAny };

  __device__ __forceinline__ void attend_to_segment(const AttentionCall& call, int& key, int end_key,
                                                    const KeyBounds& bounds, Band& band) {
    typename Feed::Weights weights;
    step<Step::kAny, false>(key, bounds, weights, band);
#pragma unroll 1
    for (key += kKeys; key < end_key && !starts_segment(key, kKeys); key += kKeys) {
      const bool needs_mask = bounds.needs_mask(key, kKeys);
      if (!needs_mask && !Variant::is_capped(call)) {
        step<Step::kPlain, true>(key, bounds, weights, band);
      } else if (call.mask.data == nullptr && !Variant::is_capped(call)) {
        step<Step::kMasked, true>(key, bounds, weights, band);
      } else {
        step<Step::kAny, true>(key, bounds, weights, band);
      }
    }
    const int values = feed_.receive();
    Feed::see_stages();
    feed_.multiply_values(values, weights, band);
    wgmma_wait<0>();
    pin(band.sums);
    feed_.release(values);
  }

  // A step finds the weights of its keys, and adds the values of the step before.
  template <Step kStep, bool kHasValues>
  __device__ __forceinline__ void step(int first_key, const KeyBounds& bounds, Feed::Weights& weights, Band& band) {
    const int values = kHasValues ? feed_.receive() : 0;
    const int keys = feed_.receive();
    Feed::see_stages();
    typename Band::Scores scores;
    turn(warp_ / 4).sync();
    feed_.multiply_keys(keys, scores);
    if constexpr (kHasValues) feed_.multiply_values(values, weights, band);
    turn(1 - warp_ / 4).arrive();
    wgmma_wait<kStep == Step::kAny ? 0 : 1>();
    pin(scores);
    feed_.release(keys);
    if constexpr (kStep == Step::kPlain) {
      if (weigh_by_guess(values, scores, weights, band)) return;
    } else if constexpr (kStep == Step::kMasked) {
      band.mask(first_key, scores);
    } else {
      if constexpr (kHasValues) pin(band.sums);
      band.cap_and_mask(first_key, bounds.needs_mask(first_key, kKeys), scores);
    }
    band.weigh(scores);
    if constexpr (kHasValues) {
      pin(scores);
      if constexpr (kStep != Step::kPlain)
        finish_values(values, kStep == Step::kMasked && band.has_negative_total(), band);
      band.decay();
    }
    Feed::round(scores, weights);
  }

  // False if a score is too large for it, which is rare.
  __device__ __forceinline__ bool weigh_by_guess(int values, Band::Scores& scores, Feed::Weights& weights, Band& band) {
    typename Band::Guess guess = band.guess(scores);
    pin(guess.weights);
    finish_values(values, guess.totals[0] + guess.totals[1] < (guess.exceeds ? -1.0F : 0.0F), band);
    if (in_any_lane(guess.exceeds)) {
      pin(scores);
      return false;
    }
    band.accept(guess, weights);
    return true;
  }

  // `never` is false. It makes ptxas finish what it depends on, which the product hides, before it waits.
  __device__ __forceinline__ void finish_values(int stage, bool never, Band& band) {
    feed_.release(stage, never);
    wgmma_wait<0>();
    pin(band.sums);
    feed_.release(stage);
  }

  __device__ __forceinline__ static NamedBarrier turn(int group) {
    return {kProducerBarrier + 1 + group, 2 * kGroupThreads};
  }

  Feed feed_;
  int warp_;
};

template <int... kSizes>
std::vector<AttentionEntry> list_entries() {
  return {wgmma_entry<PingPong<kSizes, ComputeType::kF16>>("wgmma_attention_prefill")...,
          wgmma_entry<PingPong<kSizes, ComputeType::kBf16>>("wgmma_attention_prefill")...};
}

}  // namespace

std::vector<AttentionEntry> prefill_entries() {
  std::vector<AttentionEntry> entries =
      list_entries<sizes(64, 64), sizes(128, 128), sizes(192, 128), sizes(256, 256)>();
  for (const AttentionEntry& entry : wide_entries()) entries.push_back(entry);
  return entries;
}

}  // namespace tw::gpu
