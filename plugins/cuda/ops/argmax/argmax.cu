// Argmax. A block takes one row: each thread finds its own best column, and a reduction finds the block's.
#include "common/ops/argmax.h"
#include "common/util/pending_octet.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

__global__ void __launch_bounds__(kMaxBlockThreads) argmax(const __grid_constant__ ArgmaxCall call) {
  constexpr int kInFlight = 4;
  const auto row = static_cast<int>(blockIdx.x);
  const auto step = static_cast<int>(blockDim.x) * kOctet;
  wait_for_predecessor();
  admit_successor();
  uint64_t best = 0;
  float bar = -INFINITY;  // The warp's best so far. Few octets reach it, and ranking one takes ten times as long.
  for (int start = warp_index() * kWarpThreads * kOctet; start < call.columns; start += kInFlight * step) {
    const int first = start + lane_index() * kOctet;
    PendingOctet octets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * step;
      if (column < call.columns) octets[i] = PendingOctet(call.x, row, column, min_of(kOctet, call.columns - column));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Octet values = octets[i].get();
      bool is_below = true;
#pragma unroll
      for (const float value : values.at) is_below &= value < bar;
      if (in_all_lanes(is_below)) continue;
      best = call.best_of(best, values, first + i * step);
      bar = of_rank(warp_max(static_cast<uint32_t>(best >> 32)));
    }
  }
  best = block_reduce(best, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  if (thread_index() == 0) call.store(row, best);
}

void launch(const KernelSet& kernels, const ArgmaxCall& call) {
  kernels.launch(entry_of(argmax),
                 {.grid_x = call.rows,
                  .threads = threads_for(ceil_div(call.columns, kOctet)),
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<ArgmaxCall>> make_plan(const ArgmaxSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("argmax", device, {entry_of(argmax)}, launch);
}

}  // namespace tw::gpu
