// Attention in FP32 for whatever the tensor cores cannot take, and the merge of a context's splits.
#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {
namespace {

__device__ __forceinline__ float warp_maximum(float value) {
  return warp_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

// For the scores each lane takes a key, and for the sums some of a head's elements.
__global__ void __launch_bounds__(kWarpThreads) standard_attention(const __grid_constant__ AttentionParams p) {
  __shared__ float query[kMaxHeadSize];
  __shared__ double sums[kMaxHeadSize];  // FP32 would lose the many small terms of a long context.
  const AttentionCall& call = p.call;
  const int size = call.spec.head_size;
  wait_for_predecessor();
  admit_successor();
  const AttentionWork work(p, 1, kWarpThreads);
  if (work.tile.rows <= 0) return;
  for (int i = lane_index(); i < size; i += kWarpThreads) {
    query[i] = call.query_element(call.token(work.tile, 0), call.query_head(work.tile, 0, work.head), i);
    sums[i] = 0;
  }
  __syncwarp();
  float largest = kNoScore;
  double total = 0;
  for (int first = work.first_key; first < work.end_key; first += kWarpThreads) {
    const int key = first + lane_index();
    const int block = key < work.end_key ? call.block_of(work.tile.sequence, key / call.block_size) : -1;
    const int position = key % call.block_size;
    float score = key < work.end_key ? 0 : -INFINITY;
    for (int i = 0; call.has_block(block) && i < size; ++i)
      score = fmaf(query[i], call.element(0, block, position, work.head, i), score);
    score = work.variant().score(score);
    const float top = fmaxf(largest, warp_maximum(score));
    const float decay = exp2f(largest - top);
    const float weight = exp2f(score - top);
    largest = top;
    total = total * decay + warp_sum(weight);
    for (int i = lane_index(); i < round_up(size, kWarpThreads); i += kWarpThreads) {
      float sum = 0;
#pragma unroll 4
      for (int lane = 0; lane < kWarpThreads; ++lane) {
        const int other = __shfl_sync(kWholeWarp, block, lane);
        const int other_position = __shfl_sync(kWholeWarp, position, lane);
        const float value =
            i < size && call.has_block(other) ? call.element(1, other, other_position, work.head, i) : 0;
        sum = fmaf(__shfl_sync(kWholeWarp, weight, lane), value, sum);
      }
      if (i < size) sums[i] = sums[i] * decay + sum;
    }
  }
  const RowOutput output({work, 0}, largest, static_cast<float>(total), lane_index() == 0);
  for (int i = lane_index(); i < size; i += kWarpThreads) output.store(i, static_cast<float>(sums[i]));
}

__global__ void __launch_bounds__(kMergeThreads) merge_splits(const __grid_constant__ AttentionParams p) {
  constexpr int kInFlight = 16;
  const AttentionCall& call = p.call;
  const int token = quotient(static_cast<int>(blockIdx.x), p.query_heads());
  const int head = static_cast<int>(blockIdx.x) - token * p.query_heads();
  wait_for_predecessor();
  admit_successor();
  const int first_token = call.query_start(0);
  const int end_token = call.query_start(call.sequences);
#pragma unroll 1
  for (int column = thread_index(); column < call.spec.head_size; column += kMergeThreads) {
    PartialSoftmax<1> merged;
    const float* log_sums = p.log_sums(token, head);
    const float* partials = p.partials(token, head) + column;
#pragma unroll 1
    for (int first = 0; first < p.splits; first += kInFlight) {
      PartialSoftmax<1> parts[kInFlight + 1];
      parts[kInFlight] = merged;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < p.splits) parts[i] = {log_sums[first + i], 1, {partials[(first + i) * call.spec.head_size]}};
      }
      merged = PartialSoftmax<1>::merged(parts);
    }
    if (token < first_token || token >= end_token) return;
    call.store(token, head, column, merged.sums[0] * AttentionVariant::output_factor(1, merged.total));
    if (column == 0)
      call.store_log_sum(token, head, (merged.largest + log2f(merged.total)) * std::numbers::ln2_v<float>);
  }
}

}  // namespace

const void* standard_attention_kernel() { return reinterpret_cast<const void*>(standard_attention); }
const void* merge_splits_kernel() { return reinterpret_cast<const void*>(merge_splits); }

}  // namespace tw::gpu
