// The small kernels that may run ahead of attention: one orders the queue of pieces, and one counts what is skipped.
#include "cuda/ops/attention/params.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// Each warp estimates one way of splitting the tiles. The first of the quickest is taken.
__global__ void __launch_bounds__(kOrderThreads) order_queue(const __grid_constant__ AttentionParams p) {
  __shared__ float times[QueueCandidate::kCount];
  if (!p.follows_decodes) wait_for_predecessor();
  admit_successor();
  const int warp = warp_index();
  const QueueCandidate own = QueueCandidate::make(p.call, p.tiling, p.queue, warp);
  if (lane_index() == 0) times[warp] = own.time;
  for (int i = thread_index(); i < p.partials.slots; i += kOrderThreads) p.partials.records[i].parts = 1;
  __syncthreads();
  const int other = lane_index() % QueueCandidate::kCount;
  const bool is_beaten = in_any_lane(times[other] < own.time || (times[other] == own.time && other < warp));
  if (!is_beaten && lane_index() == 0) *p.queue.order = own.order;
  // It has run beside the decodes, but the kernels after it count on it to end after them.
  if (p.follows_decodes) wait_for_predecessor();
}

__global__ void __launch_bounds__(kCountThreads) count_skipped_pages(const __grid_constant__ AttentionCall call) {
  constexpr int kWarps = kCountThreads / kWarpThreads;
  wait_for_predecessor();
  admit_successor();
  for (int sequence = static_cast<int>(blockIdx.x) * kWarps + warp_index(); sequence < call.sequences;
       sequence += static_cast<int>(gridDim.x) * kWarps)
    count_skipped(call, sequence, lane_index(), kWarpThreads);
}

}  // namespace

const void* order_queue_kernel() { return reinterpret_cast<const void*>(order_queue); }
const void* count_skipped_kernel() { return reinterpret_cast<const void*>(count_skipped_pages); }

}  // namespace tw::gpu
