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
      empty_[stage].init(consumer_warps * kWarpThreads);
    }
  }

  // For the producer: a stage is free at first, and later once this returns.
  __device__ __forceinline__ void wait_until_free(RingPosition at) { empty_[at.stage].wait(at.parity ^ 1); }
  // The barrier that expects a stage's bytes.
  __device__ __forceinline__ Mbarrier& full(int stage) { return full_[stage]; }

  __device__ __forceinline__ void wait_until_full(RingPosition at) { full_[at.stage].wait(at.parity); }

  // How a consuming warp hands stages back. Every lane arrives, since racecheck does not let one lane vouch for the
  // reads of all, even after a warp barrier.
  class Releaser {
   public:
    // With a `partner`, that block of the cluster writes into the stages too.
    __device__ __forceinline__ explicit Releaser(Pipeline& pipeline, int partner = -1)
        : own_(warp_uniform(shared_address(pipeline.empty_))),
          partners_(partner < 0 ? 0 : cluster_address(pipeline.empty_, partner)),
          has_partner_(partner >= 0) {}

    __device__ __forceinline__ void release(int stage, bool condition = true) const {
      const int offset = stage * static_cast<int>(sizeof(Mbarrier));
      Mbarrier::arrive_if(condition, own_ + offset);
      Mbarrier::arrive_if(has_partner_ && condition, partners_ + offset);
    }

   private:
    uint32_t own_;
    uint32_t partners_;
    bool has_partner_;
  };

 private:
  Mbarrier full_[kMaxStages];
  Mbarrier empty_[kMaxStages];
};

}  // namespace tw::gpu
