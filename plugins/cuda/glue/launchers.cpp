#include "cuda/plugin/launchers.h"

#include <algorithm>

#include "cuda/glue/glue.h"

namespace tw::gpu {
namespace {

int threads_for(int items, int most = kMaxGlueThreads) { return std::min(round_up(items, 32), most); }

}  // namespace

GlueLauncher::GlueLauncher(const GpuDevice& device) {
  for (const void* entry : {rms_norm_kernel(), rotary_kernel(), argmax_kernel()}) kernels_.load(device, entry);
}

void GlueLauncher::operator()(const RmsNormCall& call) const {
  kernels_.launch(rms_norm_kernel(),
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
