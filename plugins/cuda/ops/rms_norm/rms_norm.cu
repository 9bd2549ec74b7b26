#include "cuda/ops/rms_norm/rms_norm.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// A thread keeps its first octet in registers, and reads any further ones twice.
template <bool kRegular>
__device__ __forceinline__ void normalize(const RmsNormCall& call, int row) {
  const int first = thread_index() * kOctet;
  const auto step = static_cast<int>(blockDim.x) * kOctet;
  const bool has_columns = first < call.columns;
  // A model reads these once in a step, so they are in no cache.
  if (has_columns && call.weight.data != nullptr)
    prefetch_to_l2(static_cast<const uint8_t*>(call.weight.data) +
                   first * call.weight.column_stride * size_of_float(call.weight.type));
  wait_for_predecessor();
  admit_successor();
  const PendingOctet weights = has_columns ? call.weights<kRegular>(first) : PendingOctet();
  const Octet held = has_columns ? call.values<kRegular>(row, first) : Octet{};
  float squares = sum_of_squares(held);
  for (int column = first + step; !kRegular && column < call.columns; column += step)
    squares += sum_of_squares(call.values(row, column));
  const float factor = call.factor(block_sum(squares));
  if (has_columns) call.finish<kRegular>(row, first, held, weights, factor);
  for (int column = first + step; !kRegular && column < call.columns; column += step)
    call.finish(row, column, call.values(row, column), call.weights(column), factor);
}

__global__ void __launch_bounds__(kMaxGlueThreads) rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  normalize<false>(whole.of_batch(whole.rows.quotient(block)), whole.rows.remainder(block));
}

// Few rows are all latency, of which the branches on types and alignment would be the larger part.
template <ValueType kX, ValueType kY>
__global__ void __launch_bounds__(kMaxGlueThreads) regular_rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  RmsNormCall call = whole.of_batch(whole.rows.quotient(block));
  call.x.type = call.residual.type = call.sum.type = kX;
  call.y.type = kY;
  call.x.vectorizable = call.residual.vectorizable = call.sum.vectorizable = call.y.vectorizable =
      call.weight.vectorizable = true;
  normalize<true>(call, whole.rows.remainder(block));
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
const void* regular_rms_norm_kernel(ValueType x, ValueType y) {
  const auto to = [&]<ValueType kY>() {
    return reinterpret_cast<const void*>(x == kY ? regular_rms_norm<kY, kY> : regular_rms_norm<ValueType::kF32, kY>);
  };
  return y == ValueType::kF16 ? to.operator()<ValueType::kF16>() : to.operator()<ValueType::kBf16>();
}
const void* rotary_kernel() { return reinterpret_cast<const void*>(rotary); }
const void* argmax_kernel() { return reinterpret_cast<const void*>(argmax); }

}  // namespace tw::gpu
