// Copies an x or a dense weight that a GEMM cannot read in place into the workspace, with the type, the alignment and
// the order of columns that the GEMM needs.
#include "cuda/ops/linear/row_reader.cuh"

namespace tw::gpu {
namespace {

__device__ int piece_columns() { return static_cast<int>(blockDim.x) * kOctet; }

// Of the row's largest finite value, or as near as leaves a factor and its inverse normal.
template <typename Reader>
__device__ int largest_exponent(const Reader& reader, int columns) {
  constexpr int kLeast = -100;
  __shared__ int largest;
  if (thread_index() == 0) largest = kLeast;
  __syncthreads();
  float own = 0;
  for (int column = thread_index() * kOctet; column < columns; column += piece_columns()) {
    const Octet values = reader.octet(column);
#pragma unroll
    for (const float value : values.at) own = isfinite(value) ? fmaxf(own, fabsf(value)) : own;
  }
  if (own > 0) atomicMax(&largest, ilogbf(own));
  __syncthreads();
  return largest;
}

template <typename Reader>
__global__ void __launch_bounds__(Reader::kMostThreads) stage_rows(const __grid_constant__ StageParams p) {
  const int first = static_cast<int>(blockIdx.y) * piece_columns() + thread_index() * kOctet;
  RowReader::prefetch(p.source, first);
  wait_for_predecessor();
  admit_successor();
  if (p.source.sorted.skips(blockIdx.x)) return;
  const Reader reader(p.source);
  const int columns = p.source.weight.packed_k;
  const auto staged_row = static_cast<int>(blockIdx.x);
  float scale = 1;
  if (p.factors.data != nullptr) {
    const int shift = largest_exponent(reader, columns) - 14;
    scale = ldexpf(1, -shift);
    if (thread_index() == 0) p.factors.at(batch_index(), staged_row) = ldexpf(1, shift);
  }
  for (int column = first; column < columns; column += static_cast<int>(gridDim.y) * piece_columns()) {
    Octet values = reader.octet(column);
#pragma unroll
    for (float& value : values.at) value = round_to(value, p.rounding) * scale;
    store_octet(p.staged.of_batch(batch_index()), staged_row, column, kOctet, values);
  }
}

}  // namespace

const void* staging_kernel(bool normalizes) {
  return entry_of(normalizes ? stage_rows<NormedRowReader> : stage_rows<RowReader>);
}

}  // namespace tw::gpu
