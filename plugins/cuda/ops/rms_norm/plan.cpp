#include "cuda/plugin/launchers.h"

#include <algorithm>

#include "cuda/ops/rms_norm/rms_norm.h"

namespace tw::gpu {
namespace {

int threads_for(int items, int most = kMaxGlueThreads) { return std::min(round_up(items, 32), most); }

bool is_regular(const RmsNormCall& call) {
  const auto suits = [](const Matrix& matrix, ValueType type) {
    return matrix.data == nullptr || (matrix.vectorizable && matrix.type == type);
  };
  const ValueType x = call.x.type;
  const ValueType y = call.y.type;
  return call.columns % kOctet == 0 && call.columns <= kMaxGlueThreads * kOctet && y != ValueType::kF32 &&
         (x == y || x == ValueType::kF32) && suits(call.x, x) && suits(call.residual, x) && suits(call.sum, x) &&
         suits(call.y, y) && suits(call.weight, call.weight.type);
}

}  // namespace

GlueLauncher::GlueLauncher(const GpuDevice& device) {
  for (const void* entry : {rms_norm_kernel(), rotary_kernel(), argmax_kernel()}) kernels_.load(device, entry);
  for (const ValueType y : {ValueType::kF16, ValueType::kBf16}) {
    for (const ValueType x : {y, ValueType::kF32}) kernels_.load(device, regular_rms_norm_kernel(x, y));
  }
}

void GlueLauncher::operator()(const RmsNormCall& call) const {
  kernels_.launch(is_regular(call) ? regular_rms_norm_kernel(call.x.type, call.y.type) : rms_norm_kernel(),
                  {.grid_x = call.batches * call.rows,
                   .threads = threads_for(ceil_div(call.columns, kOctet)),
                   .overlap = call.overlap,
                   .stream = call.stream},
                  &call);
}

// Few tokens are all latency, so they get a thread for each pair.
void GlueLauncher::operator()(const RotaryCall& call) const {
  constexpr int kFewTokens = 256;
  const int threads = threads_for(call.token_pairs(), 256);
  const int blocks = call.tokens <= kFewTokens ? std::min(ceil_div(call.token_pairs(), threads), kMaxGridZ) : 1;
  kernels_.launch(
      rotary_kernel(),
      {.grid_x = call.tokens, .grid_y = blocks, .threads = threads, .overlap = call.overlap, .stream = call.stream},
      &call);
}

void GlueLauncher::operator()(const ArgmaxCall& call) const {
  kernels_.launch(argmax_kernel(),
                  {.grid_x = call.rows,
                   .threads = threads_for(ceil_div(call.columns, kOctet)),
                   .overlap = call.overlap,
                   .stream = call.stream},
                  &call);
}

}  // namespace tw::gpu
