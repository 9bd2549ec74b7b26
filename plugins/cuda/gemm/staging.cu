#include "cuda/gemm/staging.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

__device__ Octet gather(const StageParams& p, const Matrix& from, int64_t row, Coord origin) {
  const GlobalTile<const int32_t> map{p.column_map, 0, 1, p.weight.packed_k};
  const StagedCopy::Fragment columns = StagedCopy::load(map, thread_index(), origin);
  Octet values;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const int column = columns.at[i / 4].at[i % 4];
    values.at[i] =
        column < 0 ? 0.0F : load_float(from.data, row * from.row_stride + column * from.column_stride, from.type);
  }
  return values;
}

// Of the row's largest finite value, or as near as leaves a factor and its inverse normal.
__device__ int largest_exponent(const StageParams& p, const Matrix& from, int64_t row) {
  constexpr int kLeast = -100;
  __shared__ int largest;
  if (thread_index() == 0) largest = kLeast;
  __syncthreads();
  float own = 0;
  for (int column = thread_index() * kOctet; column < p.weight.k; column += StagedCopy::kColumns) {
    const Octet values = load_octet(from, row, column, min_of(kOctet, p.weight.k - column));
#pragma unroll
    for (const float value : values.at) own = isfinite(value) ? fmaxf(own, fabsf(value)) : own;
  }
  if (own > 0) atomicMax(&largest, ilogbf(own));
  __syncthreads();
  return largest;
}

__global__ void __launch_bounds__(StagedCopy::kThreads) stage_rows(const __grid_constant__ StageParams p) {
  wait_for_predecessor();
  admit_successor();
  const Matrix from = p.from.of_batch(batch_index());
  const auto staged_row = static_cast<int>(blockIdx.x);
  const int row = p.in_halves ? p.weight.source_row(p.first_row + staged_row) : p.first_row + staged_row;
  float scale = 1;
  if (p.factors.data != nullptr) {
    const int shift = largest_exponent(p, from, row) - 14;
    scale = ldexpf(1, -shift);
    if (thread_index() == 0) p.factors.at(batch_index(), staged_row) = ldexpf(1, shift);
  }
  for (auto piece = static_cast<int>(blockIdx.y);; piece += static_cast<int>(gridDim.y)) {
    const Coord origin{0, piece * StagedCopy::kColumns};
    const int packed_column = StagedCopy::coord(thread_index(), 0, origin).column;
    if (packed_column >= p.weight.packed_k) return;
    const int column = packed_column - p.weight.lead;
    Octet values{};
    if (p.weight.gathered) {
      values = gather(p, from, row, origin);
    } else if (column >= 0 && column < p.weight.k) {
      values = load_octet(from, row, column, min_of(kOctet, p.weight.k - column));
    }
#pragma unroll
    for (float& value : values.at) value = round_to(value, p.rounding) * scale;
    store_octet(p.staged.of_batch(batch_index()), staged_row, packed_column, kOctet, values);
  }
}

}  // namespace

const void* staging_kernel() { return reinterpret_cast<const void*>(stage_rows); }

}  // namespace tw::gpu
