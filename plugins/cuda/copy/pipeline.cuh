// The barriers of an N-stage pipeline: a producer fills a ring of stages with asynchronous atoms, consumers empty it.
#pragma once

#include "cuda/copy/ring.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

class Pipeline {
 public:
  // By one thread. Each producer reports once for each stage, and so does each consuming warp of any block.
  __device__ __forceinline__ void init(int consumer_warps, int producers = 1) {
#pragma unroll
    for (int stage = 0; stage < kMaxStages; ++stage) {
      full_[stage].init(producers);
      empty_[stage].init(consumer_warps);
    }
  }

  // For the producer: a stage is free at first, and later once this returns.
  __device__ __forceinline__ void wait_until_free(RingPosition at) { empty_[at.stage].wait(at.parity ^ 1); }
  // The barrier that expects a stage's bytes.
  __device__ __forceinline__ Mbarrier& full(int stage) { return full_[stage]; }

  __device__ __forceinline__ void wait_until_full(RingPosition at) { full_[at.stage].wait(at.parity); }

  // How a consuming warp hands stages back to the `count` blocks from `first_rank` on that write into them.
  class Releaser {
   public:
    __device__ __forceinline__ Releaser(Pipeline& pipeline, int first_rank, int count)
        : signals_(lane_index() < count),
          address_(cluster_address(pipeline.empty_, first_rank + (signals_ ? lane_index() : 0))) {}

    __device__ __forceinline__ void release(int stage, bool condition = true) const {
      Mbarrier::arrive_if(signals_ && condition, address_ + stage * static_cast<int>(sizeof(Mbarrier)));
    }

   private:
    bool signals_;
    uint32_t address_;
  };

 private:
  Mbarrier full_[kMaxStages];
  Mbarrier empty_[kMaxStages];
};

}  // namespace tw::gpu
