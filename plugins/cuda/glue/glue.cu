#include "cuda/glue/glue.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// A thread keeps its first octet in registers, and reads any further ones twice.
__global__ void __launch_bounds__(kMaxGlueThreads) rms_norm(const __grid_constant__ RmsNormCall whole) {
  const int batch = quotient(static_cast<int>(blockIdx.x), whole.rows);
  const int row = static_cast<int>(blockIdx.x) - batch * whole.rows;
  const RmsNormCall call = whole.of_batch(batch);
  const int first = thread_index() * kOctet;
  const auto step = static_cast<int>(blockDim.x) * kOctet;
  wait_for_predecessor();
  admit_successor();
  const bool has_columns = first < call.columns;
  const PendingOctet weights = has_columns ? call.weights(first) : PendingOctet();
  const Octet held = has_columns ? call.values(row, first) : Octet{};
  float squares = sum_of_squares(held);
  for (int column = first + step; column < call.columns; column += step)
    squares += sum_of_squares(call.values(row, column));
  const float factor = call.factor(block_sum(squares));
  for (int column = first; column < call.columns; column += step) {
    const bool is_held = column == first;
    call.finish(row, column, is_held ? held : call.values(row, column), is_held ? weights : call.weights(column),
                factor);
  }
}

__global__ void __launch_bounds__(kMaxGlueThreads) rotary(const __grid_constant__ RotaryCall call) {
  wait_for_predecessor();
  admit_successor();
  for (auto index = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); index < call.token_pairs();
       index += static_cast<int>(gridDim.y * blockDim.x)) {
    call.turn(static_cast<int>(blockIdx.x), index);
  }
}

__global__ void __launch_bounds__(kMaxGlueThreads) argmax(const __grid_constant__ ArgmaxCall call) {
  constexpr int kInFlight = 4;
  const auto row = static_cast<int>(blockIdx.x);
  const auto step = static_cast<int>(blockDim.x) * kOctet;
  wait_for_predecessor();
  admit_successor();
  uint64_t best = 0;
  for (int first = thread_index() * kOctet; first < call.columns; first += kInFlight * step) {
    PendingOctet octets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * step;
      if (column < call.columns) octets[i] = PendingOctet(call.x, row, column, min_of(kOctet, call.columns - column));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) best = call.best_of(best, octets[i].get(), first + i * step);
  }
  best = block_reduce(best, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  if (thread_index() == 0) call.store(row, best);
}

}  // namespace

const void* rms_norm_kernel() { return reinterpret_cast<const void*>(rms_norm); }
const void* rotary_kernel() { return reinterpret_cast<const void*>(rotary); }
const void* argmax_kernel() { return reinterpret_cast<const void*>(argmax); }

}  // namespace tw::gpu
