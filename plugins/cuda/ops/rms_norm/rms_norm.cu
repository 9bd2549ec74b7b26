// RMSNorm and its variants. A block takes one row: it sums the squares, then scales and stores.
#include "common/ops/rms_norm.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

// A regular row has an octet for each thread, which stays in registers. Any other row is read again for each pass.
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
  const bool holds = kRegular && has_columns;
  const NormOperands operands = holds ? call.operands(row, first) : NormOperands();
  const Octet held = holds ? call.values<true>(row, first) : Octet{};
  const auto over_row = [&](const auto& term) {
    float own = holds ? term(held, first) : 0.0F;
    for (int column = first; !kRegular && column < call.columns; column += step)
      own += term(call.values(row, column), column);
    return block_reduce(own, [](float a, float b) { return a + b; });  // Each term has its own shared memory.
  };
  RowMoments moments;
  if (call.extras.subtracts_mean)
    moments.mean =
        over_row([](const Octet& v, int /*column*/) { return sum_of(v); }) / static_cast<float>(call.columns);
  moments.factor = call.factor(
      over_row([&](const Octet& v, int column) { return call.squares<kRegular>(v, column, moments.mean); }));
  if (holds) call.finish<true>(row, first, held, moments, operands);
  for (int column = first; !kRegular && column < call.columns; column += step)
    call.finish(row, column, call.values(row, column), moments);
}

__global__ void __launch_bounds__(kMaxBlockThreads) rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  normalize<false>(whole.of_batch(whole.rows.quotient(block)), whole.rows.remainder(block));
}

__device__ __forceinline__ void assume_aligned(RmsNormCall& call) {
  call.x.vectorizable = call.residual.vectorizable = call.sum.vectorizable = call.y.vectorizable = true;
  call.weight.vectorizable = call.extras.bias.vectorizable = true;
  call.extras.gate.vectorizable = call.extras.late_residual.vectorizable = true;
}

// Few rows are all latency, of which the branches on types and alignment would be the larger part.
template <ValueType kX, ValueType kY>
__global__ void __launch_bounds__(kMaxBlockThreads) regular_rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  RmsNormCall call = whole.of_batch(whole.rows.quotient(block));
  call.x.type = call.residual.type = call.sum.type = kX;
  call.y.type = kY;
  call.extras = {};
  assume_aligned(call);
  normalize<true>(call, whole.rows.remainder(block));
}

// The same for any types and extras. All loads still start before the first is needed.
__global__ void __launch_bounds__(kMaxBlockThreads) aligned_rms_norm(const __grid_constant__ RmsNormCall whole) {
  const auto block = static_cast<int>(blockIdx.x);
  RmsNormCall call = whole.of_batch(whole.rows.quotient(block));
  assume_aligned(call);
  normalize<true>(call, whole.rows.remainder(block));
}

// Whether rows are aligned and made of whole octets, one a thread.
bool is_aligned(const RmsNormCall& call) {
  const NormExtras& extras = call.extras;
  const auto matrices = {call.x,   call.y,      call.weight, call.residual,
                         call.sum, extras.bias, extras.gate, extras.late_residual};
  return call.columns % kOctet == 0 && call.columns <= kMaxBlockThreads * kOctet &&
         std::ranges::all_of(matrices, [](const Matrix& each) { return each.data == nullptr || each.vectorizable; });
}

// y has 16 bits; x, the residual and the sum have its type or FP32.
bool has_regular_types(const RmsNormCall& call) {
  const auto suits = [&](const Matrix& matrix) { return matrix.data == nullptr || matrix.type == call.x.type; };
  const ValueType x = call.x.type;
  const ValueType y = call.y.type;
  return y != ValueType::kF32 && (x == y || x == ValueType::kF32) && suits(call.residual) && suits(call.sum);
}

const void* regular_entry(ValueType x, ValueType y) {
  const auto to = [&]<ValueType kY>() {
    return entry_of(x == kY ? regular_rms_norm<kY, kY> : regular_rms_norm<ValueType::kF32, kY>);
  };
  return y == ValueType::kF16 ? to.operator()<ValueType::kF16>() : to.operator()<ValueType::kBf16>();
}

const void* entry_for(const RmsNormCall& call) {
  if (!is_aligned(call)) return entry_of(rms_norm);
  return has_regular_types(call) && !call.extras.any() ? regular_entry(call.x.type, call.y.type)
                                                       : entry_of(aligned_rms_norm);
}

void launch(const KernelSet& kernels, const RmsNormCall& call) {
  kernels.launch(entry_for(call),
                 {.grid_x = call.batches * call.rows,
                  .threads = threads_for(ceil_div(call.columns, kOctet)),
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<RmsNormCall>> make_plan(const RmsNormSpec& /*spec*/, const GpuDevice& device) {
  std::vector<const void*> entries{entry_of(rms_norm), entry_of(aligned_rms_norm)};
  for (const ValueType y : {ValueType::kF16, ValueType::kBf16}) {
    for (const ValueType x : {y, ValueType::kF32}) entries.push_back(regular_entry(x, y));
  }
  return plan_launches("rms_norm", device, entries, launch);
}

}  // namespace tw::gpu
