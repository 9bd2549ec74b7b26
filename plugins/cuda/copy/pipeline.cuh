// The barriers of an N-stage pipeline: producers fill a ring of stages with asynchronous atoms, consumers empty it.
#pragma once

#include "cuda/copy/ring.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

class Pipeline {
 public:
  // By one whole warp. Each producer and each consuming warp, in this block or another, reports once for each stage.
  __device__ __forceinline__ void init(int producers, int consumer_warps) {
    static_assert(2 * kMaxStages == kWarpThreads);
    const int lane = lane_index();
    barriers_[lane].init(lane < kMaxStages ? producers : consumer_warps);
  }

  // Waits for the stage to be free, and returns the barrier to which `bytes` must then be copied.
  __device__ __forceinline__ Mbarrier& acquire(RingPosition at, uint32_t bytes) {
    empty(at.stage).wait(at.parity ^ 1);
    barriers_[at.stage].arrive_expecting(bytes);
    return barriers_[at.stage];
  }

  __device__ __forceinline__ void wait(RingPosition at) { barriers_[at.stage].wait(at.parity); }
  __device__ __forceinline__ void wait_if(bool condition, RingPosition at) {
    if (condition) wait(at);
  }

  // How a consuming warp hands stages back to the `count` blocks from `first_rank` on that write into them.
  class Releaser {
   public:
    __device__ __forceinline__ Releaser(Pipeline& pipeline, int first_rank, int count)
        : signals_(lane_index() < count),
          address_(cluster_address(&pipeline.empty(0), first_rank + (signals_ ? lane_index() : 0))) {}

    __device__ __forceinline__ void release(int stage) const {
      Mbarrier::arrive_if(signals_, address_ + stage * static_cast<int>(sizeof(Mbarrier)));
    }

   private:
    bool signals_;
    uint32_t address_;
  };

 private:
  __device__ __forceinline__ Mbarrier& empty(int stage) { return barriers_[kMaxStages + stage]; }

  Mbarrier barriers_[2 * kMaxStages];  // Each stage's "full", then each stage's "empty".
};

}  // namespace tw::gpu
