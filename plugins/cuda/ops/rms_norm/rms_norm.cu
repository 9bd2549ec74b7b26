// RMSNorm. A block takes one row: it sums the squares, then scales and stores.
#include "common/ops/rms_norm.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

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

__global__ void __launch_bounds__(kMaxBlockThreads) rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  normalize<false>(whole.of_batch(whole.rows.quotient(block)), whole.rows.remainder(block));
}

// Few rows are all latency, of which the branches on types and alignment would be the larger part.
template <ValueType kX, ValueType kY>
__global__ void __launch_bounds__(kMaxBlockThreads) regular_rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  RmsNormCall call = whole.of_batch(whole.rows.quotient(block));
  call.x.type = call.residual.type = call.sum.type = kX;
  call.y.type = kY;
  call.x.vectorizable = call.residual.vectorizable = call.sum.vectorizable = call.y.vectorizable =
      call.weight.vectorizable = true;
  normalize<true>(call, whole.rows.remainder(block));
}

// For aligned rows of whole octets, one a thread. y has 16 bits; x, the residual and the sum have its type or FP32.
bool is_regular(const RmsNormCall& call) {
  const auto suits = [](const Matrix& matrix, ValueType type) {
    return matrix.data == nullptr || (matrix.vectorizable && matrix.type == type);
  };
  const ValueType x = call.x.type;
  const ValueType y = call.y.type;
  return call.columns % kOctet == 0 && call.columns <= kMaxBlockThreads * kOctet && y != ValueType::kF32 &&
         (x == y || x == ValueType::kF32) && suits(call.x, x) && suits(call.residual, x) && suits(call.sum, x) &&
         suits(call.y, y) && suits(call.weight, call.weight.type);
}

const void* regular_entry(ValueType x, ValueType y) {
  const auto to = [&]<ValueType kY>() {
    return entry_of(x == kY ? regular_rms_norm<kY, kY> : regular_rms_norm<ValueType::kF32, kY>);
  };
  return y == ValueType::kF16 ? to.operator()<ValueType::kF16>() : to.operator()<ValueType::kBf16>();
}

void launch(const KernelSet& kernels, const RmsNormCall& call) {
  kernels.launch(is_regular(call) ? regular_entry(call.x.type, call.y.type) : entry_of(rms_norm),
                 {.grid_x = call.batches * call.rows,
                  .threads = threads_for(ceil_div(call.columns, kOctet)),
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<RmsNormCall>> make_plan(const RmsNormSpec& /*spec*/, const GpuDevice& device) {
  std::vector<const void*> entries{entry_of(rms_norm)};
  for (const ValueType y : {ValueType::kF16, ValueType::kBf16}) {
    for (const ValueType x : {y, ValueType::kF32}) entries.push_back(regular_entry(x, y));
  }
  return plan_launches("rms_norm", device, entries, launch);
}

}  // namespace tw::gpu
