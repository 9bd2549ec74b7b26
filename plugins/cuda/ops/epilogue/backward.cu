// The epilogue's backward pass: the gradients of x and of the bias. The bias gradient is a sum over rows, taken in a
// fixed order, so it needs no atomics and is repeatable.
#include "cuda/ops/epilogue/alone.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// Over this thread's rows of the block's share, counted through the group's batches.
template <bool kGated, bool kWhole>
__device__ __forceinline__ Gradients sum_own_rows(const BackwardParams& p, Columns at) {
  const EpilogueBackwardCall& call = p.call;
  const int rows = call.epilogue.rows;
  const int step = kEpilogueThreads >> p.octet_shift;
  const int first = static_cast<int>(blockIdx.y) * p.share_rows;
  const int end = min_of(first + p.share_rows, rows * call.group_batches());
  Gradients sums;
  for (int index = first + (thread_index() >> p.octet_shift); index < end;) {
    const int skipped = quotient(index, rows);
    const int batch = p.first_group + batch_index() + skipped;
    Epilogue e = call.epilogue.of_batch(batch);
    e.gated = kGated;
    const Biases biases(e, at);
    for (; index < min_of(end, (skipped + 1) * rows); index += step) {
      const Gradients own = differentiate<kWhole>(call, e, biases, batch, index - skipped * rows, at);
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        sums.gate.at[i] += own.gate.at[i];
        sums.up.at[i] += own.up.at[i];
      }
    }
  }
  return sums;
}

// Adds up the threads that lie above each other. `skipped` columns of x come before these.
__device__ __forceinline__ void store_share(const BackwardParams& p, const Octet& sums, int skipped) {
  __shared__ Octet all[kEpilogueThreads];
  __syncthreads();
  all[thread_index()] = sums;
  __syncthreads();
  const int own = thread_index();  // A block has at most as many columns as threads.
  const int column = static_cast<int>(blockIdx.x << p.octet_shift) * kOctet + own;
  if (own >= kOctet << p.octet_shift || column >= p.call.epilogue.columns) return;
  float total = 0;
  for (int i = own / kOctet; i < kEpilogueThreads; i += 1 << p.octet_shift) total += all[i].at[own % kOctet];
  static_cast<float*>(p.call.workspace)[(batch_index() * p.call.n() + skipped + column) * p.shares + blockIdx.y] =
      total;
}

template <bool kGated, bool kWhole>
__global__ void __launch_bounds__(kEpilogueThreads, kGated ? 2 : 3)
    backward_columns(const __grid_constant__ BackwardParams p) {
  const Epilogue& e = p.call.epilogue;
  const int column =
      (static_cast<int>(blockIdx.x << p.octet_shift) + (thread_index() & ((1 << p.octet_shift) - 1))) * kOctet;
  wait_for_predecessor();
  admit_successor();
  const Gradients sums = column < e.columns ? sum_own_rows<kGated, kWhole>(
                                                  p, {column, kWhole ? kOctet : min_of(kOctet, e.columns - column)})
                                            : Gradients();
  if (p.call.bias_gradient.data == nullptr) return;
  store_share(p, sums.gate, 0);
  if (kGated) store_share(p, sums.up, e.columns);
}

__global__ void __launch_bounds__(kEpilogueThreads) bias_sums(const __grid_constant__ BackwardParams p) {
  const int head_size = p.call.epilogue.head_size;
  const int index = static_cast<int>(blockIdx.x) * (kEpilogueThreads / kWarpThreads) + warp_index();
  wait_for_predecessor();
  admit_successor();
  if (index >= quotient(p.call.n(), head_size)) return;
  const float* shares =
      static_cast<const float*>(p.call.workspace) + int64_t{batch_index() * p.call.n() + index * head_size} * p.shares;
  float sum = 0;
  for (int i = lane_index(); i < head_size * p.shares; i += kWarpThreads) sum += shares[i];
  sum = warp_sum(sum);
  if (lane_index() == 0) p.call.store_bias_gradient(p.first_group + batch_index(), index, sum);
}

__global__ void __launch_bounds__(kEpilogueThreads, 2) backward_rows(const __grid_constant__ BackwardParams p) {
  const int group = p.first_group + batch_index();
  const auto row = static_cast<int>(blockIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  wait_for_predecessor();
  admit_successor();
  float sum = 0;
  for (int batch = group; batch < group + p.call.group_batches(); ++batch)
    sum += differentiate_row<float>(p.call, batch, row, thread_index(), threads);
  sum = block_sum(sum);
  if (thread_index() == 0) p.call.store_bias_gradient(group, row, sum);
}

}  // namespace

const void* backward_columns_kernel(bool gated, bool whole_octets) {
  const auto whole = gated ? backward_columns<true, true> : backward_columns<false, true>;
  const auto ragged = gated ? backward_columns<true, false> : backward_columns<false, false>;
  return reinterpret_cast<const void*>(whole_octets ? whole : ragged);
}

const void* bias_sums_kernel() { return reinterpret_cast<const void*>(bias_sums); }
const void* backward_rows_kernel() { return reinterpret_cast<const void*>(backward_rows); }

}  // namespace tw::gpu
