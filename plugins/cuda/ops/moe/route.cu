// Routing. A warp takes one token.
#include "cuda/ops/moe/route_token.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kWarps = 4;

__global__ void __launch_bounds__(kWarps* kWarpThreads) route(const __grid_constant__ RouteCall call) {
  __shared__ RouteMemory memory[kWarps];
  const int warp = warp_index();
  const int token = static_cast<int>(blockIdx.x) * kWarps + warp;
  wait_for_predecessor();
  admit_successor();
  const auto logit = [&](int expert) { return call.logit(token, expert); };
  if (token < call.tokens) route_token(call, token, logit, memory[warp]);
}

void launch(const KernelSet& kernels, const RouteCall& call) {
  kernels.launch(entry_of(route),
                 {.grid_x = ceil_div(call.tokens, kWarps),
                  .threads = kWarps * kWarpThreads,
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<RouteCall>> make_plan(const RouteSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("route", device, {entry_of(route)}, launch);
}

}  // namespace tw::gpu
