// Turns the offsets of rows that are sorted already into a tile list, and tells the staging whose each row is.
#include "cuda/ops/moe/kernels.h"
#include "cuda/ops/moe/list_writer.cuh"

namespace tw::gpu {
namespace {

// -1 if the row is nobody's.
__device__ int owner_of(int row, const int* starts, int experts) {
  if (row < starts[0] || row >= starts[experts]) return -1;
  int expert = 0;
  for (int step = kMaxExperts / 2; step > 0; step /= 2) {
    if (expert + step < experts && starts[expert + step] <= row) expert += step;
  }
  return expert;
}

__global__ void __launch_bounds__(kMaxBlockThreads) read_offsets(const __grid_constant__ OffsetsParams p) {
  __shared__ int starts[kMaxExperts + 1];  // Within the rows.
  const int thread = thread_index();
  const int experts = p.call.product.stack.experts;
  const auto offset = [&](int index) { return min_of(max(p.call.offset(index) - p.rows.first, 0), p.rows.count); };
  wait_for_predecessor();
  admit_successor();
  const int first = offset(0);
  const int given = thread < experts ? max(offset(thread + 1), first) : 0;
  starts[thread + 1] = block_scan(given, [](int a, int b) { return max(a, b); });
  if (thread == 0) starts[0] = first;
  __syncthreads();
  if (blockIdx.x == 0) {
    write_list(p.list, {starts[thread], starts[thread + 1] - starts[thread]});
    return;
  }
  const auto row = static_cast<int>((blockIdx.x - 1) * blockDim.x) + thread;
  if (row < p.rows.count) p.sorted[row] = {p.rows.first + row, owner_of(row, starts, experts)};
}

}  // namespace

const void* offsets_kernel() { return entry_of(read_offsets); }

}  // namespace tw::gpu
