#include "cuda/epilogue/alone.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// How far a row starts past a 16-byte boundary, in elements. A 16-bit operand has the fewer boundaries, so it decides.
__device__ __forceinline__ int misalignment(const Matrix& x, const Matrix& y, int row) {
  const Matrix deciding = y.type != ValueType::kF32 || x.type == ValueType::kF32 ? y : x;
  return static_cast<int>(deciding.address(row, 0) % 16) >> (deciding.type == ValueType::kF32 ? 2 : 1);
}

template <bool kGated>
__global__ void __launch_bounds__(kEpilogueThreads, kGated ? 2 : XO)
    run_epilogue(const __grid_constant__ EpilogueParams p) {
  constexpr int kAtOnce = kGated ? kEpilogueRows / 2 : kEpilogueRows;  // For the same loads in flight.
  Epilogue e = p.call.epilogue.of_batch(batch_index());
  e.gated = kGated;
  const Matrix x = p.call.x.of_batch(batch_index());
  const int block_down = quotient(static_cast<int>(blockIdx.x), p.blocks_along);
  const int octet = ((static_cast<int>(blockIdx.x) - block_down * p.blocks_along) << p.octet_shift) +
                    (thread_index() & ((1 << p.octet_shift) - 1));
  const int down = block_down * (kEpilogueThreads >> p.octet_shift) + (thread_index() >> p.octet_shift);
  int row = quotient(down, kOctet) * kOctet * kEpilogueRows + (down & (kOctet - 1));
  const int end = min_of(row + kEpilogueRows * kOctet, e.rows);
  const int column = octet * kOctet - (p.has_heads ? misalignment(x, e.y, row) : 0);
  const Columns at{max(column, 0), min_of(column + kOctet, e.columns) - max(column, 0)};
  wait_for_predecessor();
  admit_successor();
  if (at.count <= 0) return;

  const OctetView view(e, x, row, at.first);
  if (at.count == kOctet && view.is_aligned()) {
#pragma unroll 1
    for (; row + (kAtOnce - 1) * kOctet < end; row += kAtOnce * kOctet) {
      finish_alone<kAtOnce>(view.assume_aligned(), row, {at.first, kOctet});
      if (kAtOnce == kEpilogueRows) return;
    }
  }
#pragma unroll 1
  for (; row < end; row += kOctet) finish_alone<1>(view, row, at);
}

}  // namespace

const void* epilogue_kernel(bool gated) {
  return gated ? reinterpret_cast<const void*>(run_epilogue<true>) : reinterpret_cast<const void*>(run_epilogue<false>);
}

}  // namespace tw::gpu
