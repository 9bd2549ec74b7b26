// The rotary embedding, in place. A thread rotates pairs of one token's elements.
#include "common/ops/rotary.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

// The grid is (tokens, blocks that take turns at a token's pairs).
__global__ void __launch_bounds__(kMaxBlockThreads) rotary(const __grid_constant__ RotaryCall call) {
  wait_for_predecessor();
  admit_successor();
  for (auto index = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); index < call.token_pairs();
       index += static_cast<int>(gridDim.y * blockDim.x)) {
    call.turn(static_cast<int>(blockIdx.x), index);
  }
}

// Few tokens are all latency, so they get a thread for each pair.
void launch(const KernelSet& kernels, const RotaryCall& call) {
  constexpr int kFewTokens = 256;
  const int threads = threads_for(call.token_pairs(), 256);
  const int blocks = call.tokens <= kFewTokens ? min_of(ceil_div(call.token_pairs(), threads), kMaxGridZ) : 1;
  kernels.launch(
      entry_of(rotary),
      {.grid_x = call.tokens, .grid_y = blocks, .threads = threads, .overlap = call.overlap, .stream = call.stream},
      &call);
}

}  // namespace

std::unique_ptr<PlanOf<RotaryCall>> make_plan(const RotarySpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("rotary", device, {entry_of(rotary)}, launch);
}

}  // namespace tw::gpu
