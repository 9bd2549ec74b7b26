// Adds up a token's weighted results in the order of its ids, and then its residual.
#include "common/util/pending_octet.h"
#include "cuda/ops/moe/kernels.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// They are older than the preceding kernel. L1 might still hold an earlier run's.
__device__ __forceinline__ void find_places(const CombineParams& p, int64_t lone_id, int (&places)[kMaxTopK]) {
  const int thread = thread_index();
  if (thread < kMaxTopK && p.lone.exists()) {
    places[thread] = p.lone.expert(lone_id) >= 0 ? thread : -1;
  } else if (thread < kMaxTopK) {
    places[thread] = thread < p.call.top_k ? __ldcg(p.places + blockIdx.x * p.call.top_k + thread) : -1;
  }
}

__global__ void __launch_bounds__(kCombineThreads) combine_results(const __grid_constant__ CombineParams p) {
  constexpr int kInFlight = 8;
  __shared__ int places[kMaxTopK];
  const MoeCall& call = p.call;
  const int thread = thread_index();
  const int token = p.first_token + static_cast<int>(blockIdx.x);
  const int64_t lone_id = p.lone.id(thread);
  find_places(p, lone_id, places);
  __syncthreads();
  wait_for_predecessor();
  admit_successor();
  if (lone_id >= p.lone.experts && blockIdx.y == 0) call.skipped.increment();
  const PendingFloat lane_weight(call.weights, token * call.weights.row_stride +
                                                   min_of(lane_index(), call.top_k - 1) * call.weights.column_stride);
  // Threads past the last column stay for the shuffles.
  const int column = (static_cast<int>(blockIdx.y) * kCombineThreads + thread) * kOctet;
  const int count = min_of(kOctet, call.down.stack.outputs() - column);

  Octet sum{};
  const auto add = [&](float weight, const PendingOctet& pending) {
    const Octet term = pending.get();
#pragma unroll
    for (int i = 0; i < kOctet; ++i) sum.at[i] = multiply_add(weight, term.at[i], sum.at[i]);
  };
  const bool has_residual = call.residual.data != nullptr && count > 0;
  const PendingOctet residual = has_residual ? PendingOctet(call.residual, token, column, count) : PendingOctet();
#pragma unroll 1
  for (int first = 0; first < call.top_k; first += kInFlight) {
    PendingOctet terms[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (places[first + i] >= 0 && count > 0) terms[i] = PendingOctet(p.results, places[first + i], column, count);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float weight = __shfl_sync(kWholeWarp, lane_weight.get(), first + i);
      if (places[first + i] >= 0) add(weight, terms[i]);
    }
  }
  if (has_residual) add(1, residual);
  if (count > 0) store_octet(call.y, token, column, count, sum);
}

}  // namespace

const void* combine_kernel() { return entry_of(combine_results); }

}  // namespace tw::gpu
