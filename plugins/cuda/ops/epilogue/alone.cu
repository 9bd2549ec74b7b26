// The epilogue as a kernel of its own. A thread takes eight neighbouring columns, an octet, of several rows.
//
// `finish_whole` is for rows that are 16-byte aligned. `finish_ragged` takes any others, and still uses 16-byte
// accesses by starting a row's octets at its first aligned address. Rows that are eight apart are misaligned alike, so
// a thread takes every eighth row and works that offset out once.
#include "cuda/ops/epilogue/alone.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// How far a row starts past a 16-byte boundary, in elements. A 16-bit operand has the fewer boundaries, so it decides.
__device__ __forceinline__ int misalignment(const Matrix& x, const Matrix& y, int row) {
  const Matrix deciding = y.type != ValueType::kF32 || x.type == ValueType::kF32 ? y : x;
  return static_cast<int>(deciding.address(row, 0) % 16) >> (deciding.type == ValueType::kF32 ? 2 : 1);
}

// A thread's place among all, and its batch.
template <bool kGated>
struct Place {
  Epilogue e;
  Matrix x;
  int octet;
  int down;

  __device__ __forceinline__ explicit Place(const EpilogueParams& p)
      : e(p.call.epilogue.of_batch(batch_index())), x(p.call.x.of_batch(batch_index())) {
    e.gated = kGated;
    const int block_down = quotient(static_cast<int>(blockIdx.x), p.blocks_along);
    const int block_along = static_cast<int>(blockIdx.x) - block_down * p.blocks_along;
    octet = (block_along << p.octet_shift) + (thread_index() & ((1 << p.octet_shift) - 1));
    down = block_down * (kEpilogueThreads >> p.octet_shift) + (thread_index() >> p.octet_shift);
  }
};

// Instructions limit it as much as memory does, so it has no loop to keep registers for, and tests no alignment.
template <bool kGated>
__global__ void __launch_bounds__(kEpilogueThreads, kGated ? 3 : 4)
    finish_whole(const __grid_constant__ EpilogueParams p) {
  const Place<kGated> own(p);
  const int first = own.down * kWholeRows;
  const Columns at{own.octet * kOctet, kOctet};
  int rows[kWholeRows];
#pragma unroll
  for (int i = 0; i < kWholeRows; ++i) rows[i] = first + i < own.e.rows ? first + i : first;
  wait_for_predecessor();
  admit_successor();
  if (first >= own.e.rows || at.first >= own.e.columns) return;
  const auto keeps = [](const Epilogue& e, int column, auto& strip) { return Dice<true>(e)(e, column, strip); };
  finish_alone(OctetView::whole(own.e, own.x), Biases(own.e, at), keeps, rows, at);
}

template <bool kGated>
__global__ void __launch_bounds__(kEpilogueThreads, 3) finish_ragged(const __grid_constant__ EpilogueParams p) {
  const Place<kGated> own(p);
  const int first = quotient(own.down, kOctet) * kOctet * kRaggedRows + (own.down & (kOctet - 1));
  const int column = own.octet * kOctet - (p.has_heads ? misalignment(own.x, own.e.y, first) : 0);
  const Columns at{max(column, 0), min_of(column + kOctet, own.e.columns) - max(column, 0)};
  wait_for_predecessor();
  admit_successor();
  if (first >= own.e.rows || at.count <= 0) return;
  const auto view = OctetView::at(own.e, own.x, first, at.first);
  const Biases biases(own.e, at);
  const Dice<false> dice(own.e);
#pragma unroll 1
  for (int row = first; row < min_of(first + kRaggedRows * kOctet, own.e.rows); row += kOctet)
    finish_alone(view, biases, dice, {row}, at);
}

}  // namespace

const void* epilogue_kernel(bool gated, bool whole_octets) {
  const auto whole = gated ? finish_whole<true> : finish_whole<false>;
  const auto ragged = gated ? finish_ragged<true> : finish_ragged<false>;
  return reinterpret_cast<const void*>(whole_octets ? whole : ragged);
}

}  // namespace tw::gpu
