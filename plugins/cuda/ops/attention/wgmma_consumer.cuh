// What the consumer warpgroups of Hopper's attention kernels share: their end of the pipelines, and the two products.
#pragma once

#include "cuda/ops/attention/band_softmax.cuh"
#include "cuda/ops/attention/entries.cuh"
#include "cuda/ops/attention/wgmma_producer.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace tw::gpu {

// A warp's state from one piece to the next. A warpgroup has sums of `kColumns` of the values.
template <typename Shape, int kColumns>
class ConsumerFeed {
  using Memory = WgmmaMemory<Shape>;

 public:
  using Band = BandSoftmax<kColumns, Shape::kKeys, Shape::kType>;
  using Weights = uint32_t[Shape::kKeys / 16][4];

  __device__ __forceinline__ ConsumerFeed(const AttentionParams& p, Memory shared)
      : p_(p),
        shared_(shared),
        releaser_(shared.common().keys),
        stages_(warp_uniform(shared_address(shared.stage(0).data) / 16)) {}

  // Calls `attend(work)` for each piece. The warpgroup's rows start at `first_row` of the tile.
  template <typename Attend>
  __device__ __forceinline__ void for_each_piece(int first_row, const Attend& attend) {
#pragma unroll 1
    for (int number = 0;; ++number) {
      const RingPosition at = Memory::query_position(number);
      shared_.common().queries.wait_until_full(at);
      const AttentionWork work{p_, *uniform_shared(&shared_.piece(number))};
      if (warp_uniform(work.rows()) == 0) return;
      queries_ = warp_uniform(shared_address(shared_.queries(at.stage).address({first_row, 0})) / 16);
      attend(work);
      Pipeline::Releaser(shared_.common().queries).release(at.stage);
    }
  }

  __device__ __forceinline__ int receive() {
    const int stage = at_.stage;
    shared_.common().keys.wait_until_full(at_);
    at_.advance(p_.stages);
    return stage;
  }
  __device__ __forceinline__ void release(int stage, bool condition = true) const {
    releaser_.release(stage, condition);
  }

  // Ordinary stores and `cp.async` may have written what the tensor cores read next.
  __device__ __forceinline__ static void see_stages() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  __device__ __forceinline__ void multiply_keys(int stage, Band::Scores& scores) const {
    wgmma_fence();
#pragma unroll
    for (int column = 0; column < Shape::kKeyColumns; column += 16) {
      const uint64_t a = wgmma_descriptor(queries_ + Memory::Queries::byte_offset({0, column}) / 16);
      const uint64_t b = wgmma_descriptor(address_of(stage) + Memory::Stage::byte_offset({0, column}) / 16);
      if (column == 0) {
        wgmma_afresh<Shape::kType, Shape::kKeys>(scores, a, b);
      } else {
        wgmma<Shape::kType, Shape::kKeys>(scores, a, b);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void multiply_values(int stage, Weights& weights, Band& band, int first_column = 0) const {
    pin(band.sums);
    pin(weights);
    wgmma_fence();
#pragma unroll
    for (int key = 0; key < Shape::kKeys; key += 16) {
      const uint32_t address = address_of(stage) + first_column / 64 * (Memory::Stage::Panel::kBytes / 16) +
                               Memory::Stage::byte_offset({key, 0}) / 16;
      wgmma_transposed<Shape::kType, kColumns>(band.sums, weights[key / 16],
                                               wgmma_transposed_descriptor(address, Memory::Stage::Panel::kBytes));
    }
    wgmma_commit();
  }

  __device__ __forceinline__ static void round(const Band::Scores& scores, Weights& weights) {
#pragma unroll
    for (int i = 0; i < Shape::kKeys / 16; ++i) Band::round(scores, i, weights[i]);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t address_of(int stage) const {
    return stages_ + stage * (Memory::Stage::kBytes / 16);
  }

  const AttentionParams& p_;
  Memory shared_;
  Pipeline::Releaser releaser_;
  uint32_t stages_;  // These two are addresses, in 16 bytes.
  uint32_t queries_ = 0;
  RingPosition at_;
};

// A `Consumer` has `run`, the `sides` that a pass takes stages for, and a Shape. That has kRegisters too: a consumer's
// share of the 504 that one thread of each of the three warpgroups have together.
template <typename Consumer>
__global__ void __launch_bounds__(kWgmmaThreads, 1) wgmma_attention(const __grid_constant__ MappedAttentionParams p) {
  using Shape = Consumer::Shape;
  extern __shared__ __align__(kSwizzleBytes) uint8_t wgmma_attention_memory[];
  const WgmmaMemory<Shape> shared{wgmma_attention_memory};
  shared.set_up(p);
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    shrink_registers<504 - 2 * Shape::kRegisters>();
    Producer<Shape>(p, shared, warp - kConsumerWarps, Consumer::sides(p.call)).run();
  } else {
    grow_registers<Shape::kRegisters>();
    Consumer(p, shared, warp_index()).run();
  }
}

template <typename Consumer>
AttentionEntry wgmma_entry(const char* name) {
  using Shape = Consumer::Shape;
  return {.name = name,
          .kernel = reinterpret_cast<const void*>(wgmma_attention<Consumer>),
          .type = Shape::kType,
          .head_size = Shape::kKeyColumns,
          .value_size = Shape::kValueColumns,
          .rows = Shape::kRows,
          .keys = Shape::kKeys,
          .threads = kWgmmaThreads,
          .fixed_bytes = WgmmaMemory<Shape>::kFixedBytes,
          .stage_bytes = WgmmaMemory<Shape>::Stage::kBytes,
          .most_stages = kMaxStages,
          .most_resident = 1,
          .uses_tma = true};
}

// For heads of more than 256.
std::vector<AttentionEntry> wide_entries();

}  // namespace tw::gpu
