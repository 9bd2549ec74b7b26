// Copies an x or a dense weight that a GEMM cannot read in place into the workspace, with the type, the alignment and
// the order of columns that the GEMM needs.
#include "cuda/ops/linear/row_reader.cuh"

namespace tw::gpu {
namespace {

constexpr int kPieceColumns = kStagingThreads * kOctet;

// Of the row's largest finite value, or as near as leaves a factor and its inverse normal.
__device__ int largest_exponent(const RowReader& reader, int columns) {
  constexpr int kLeast = -100;
  __shared__ int largest;
  if (thread_index() == 0) largest = kLeast;
  __syncthreads();
  float own = 0;
  for (int column = thread_index() * kOctet; column < columns; column += kPieceColumns) {
    const Octet values = reader.octet(column);
#pragma unroll
    for (const float value : values.at) own = isfinite(value) ? fmaxf(own, fabsf(value)) : own;
  }
  if (own > 0) atomicMax(&largest, ilogbf(own));
  __syncthreads();
  return largest;
}

__global__ void __launch_bounds__(kStagingThreads) stage_rows(const __grid_constant__ StageParams p) {
  wait_for_predecessor();
  admit_successor();
  if (p.source.sorted.skips(blockIdx.x)) return;
  const RowReader reader(p.source);
  const int columns = p.source.weight.packed_k;
  const auto staged_row = static_cast<int>(blockIdx.x);
  float scale = 1;
  if (p.factors.data != nullptr) {
    const int shift = largest_exponent(reader, columns) - 14;
    scale = ldexpf(1, -shift);
    if (thread_index() == 0) p.factors.at(batch_index(), staged_row) = ldexpf(1, shift);
  }
  const int first = static_cast<int>(blockIdx.y) * kPieceColumns + thread_index() * kOctet;
  for (int column = first; column < columns; column += static_cast<int>(gridDim.y) * kPieceColumns) {
    Octet values = reader.octet(column);
#pragma unroll
    for (float& value : values.at) value = round_to(value, p.rounding) * scale;
    store_octet(p.staged.of_batch(batch_index()), staged_row, column, kOctet, values);
  }
}

}  // namespace

const void* staging_kernel() { return reinterpret_cast<const void*>(stage_rows); }

}  // namespace tw::gpu
