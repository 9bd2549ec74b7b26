// Attention in FP32, for whatever the tensor cores cannot take. A block is one warp, and a tile one row. For the scores
// each lane takes a key, and for the sums some of a head's elements.
#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {
namespace {

__device__ __forceinline__ float warp_maximum(float value) {
  return warp_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

// Of one column of the values, of which each lane knows one.
__device__ __forceinline__ float weighted_sum(const AttentionWork& work, int block, int position, float weight,
                                              int column) {
  const AttentionCall& call = work.p.call;
  float sum = 0;
#pragma unroll 4
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    const int other = __shfl_sync(kWholeWarp, block, lane);
    const int other_position = __shfl_sync(kWholeWarp, position, lane);
    const bool exists = column < call.spec.value_size && call.has_block(other);
    const float value = exists ? call.element(1, other, other_position, work.piece.head, column) : 0;
    sum = fmaf(__shfl_sync(kWholeWarp, weight, lane), value, sum);
  }
  return sum;
}

__device__ __forceinline__ void attend(const AttentionWork& work) {
  __shared__ float query[kMaxHeadSize];
  __shared__ double sums[kMaxHeadSize];  // FP32 would lose the many small terms of a long context.
  const AttentionCall& call = work.p.call;
  const Piece& piece = work.piece;
  const int size = call.spec.value_size;
  for (int i = lane_index(); i < call.spec.head_size; i += kWarpThreads)
    query[i] = call.query_element(call.token(piece.tile, 0), call.query_head(piece.tile, 0, piece.head), i);
  for (int i = lane_index(); i < size; i += kWarpThreads) sums[i] = 0;
  __syncwarp();
  const Variant variant(call, piece.head);
  float largest = kNoScore;
  double total = 0;
  for (int first = piece.first_key; first < piece.end_key; first += kWarpThreads) {
    const int key = first + lane_index();
    const bool counts =
        key >= work.keys_of(0).first && key < piece.end_key && !Variant::hides(call, piece.tile, 0, key);
    const int block = counts ? call.block_of(piece.tile.sequence, key / call.block_size) : -1;
    const int position = key % call.block_size;
    float score = 0;
    for (int i = 0; call.has_block(block) && i < call.spec.head_size; ++i)
      score = fmaf(query[i], call.element(0, block, position, piece.head, i), score);
    if (Variant::is_capped(call)) score = Variant::cap(score, Variant::cap_factor(call, piece.head));
    score = variant.score(counts ? score : -INFINITY);
    const float top = fmaxf(largest, warp_maximum(score));
    const float decay = exp2f(largest - top);
    const float weight = exp2f(score - top);
    largest = top;
    total = total * decay + warp_sum(weight);
    for (int i = lane_index(); i < round_up(size, kWarpThreads); i += kWarpThreads) {
      const float sum = weighted_sum(work, block, position, weight, i);
      if (i < size) sums[i] = sums[i] * decay + sum;
    }
  }
  const RowOutput output(RowTarget::of(work, 0), largest, static_cast<float>(total), lane_index() == 0);
  for (int i = lane_index(); i < size; i += kWarpThreads) output.store(i, static_cast<float>(sums[i]));
}

__global__ void __launch_bounds__(kWarpThreads) standard_attention(const __grid_constant__ AttentionParams p) {
  __shared__ __align__(8) uint8_t memory[sizeof(Desk<false>)];
  auto& desk = *reinterpret_cast<Desk<false>*>(memory);
  wait_for_predecessor();
  admit_successor();
  for (int dealt = 0;; ++dealt) {
    desk.deal(p, dealt);
    if (desk.piece.tile.rows == 0) return;
    attend({p, desk.piece});
    __syncwarp();
  }
}

}  // namespace

AttentionEntry standard_entry() {
  return {.name = "standard_attention",
          .kernel = reinterpret_cast<const void*>(standard_attention),
          .rows = 1,
          .keys = kWarpThreads,
          .threads = kWarpThreads,
          .most_resident = 16};
}

}  // namespace tw::gpu
