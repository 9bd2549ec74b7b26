// Gathers rows of a weight. A thread decodes eight columns of a row. One kernel branches among all weight types, which
// keeps the plugins small.
#include "common/ops/gather.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kMostBlocks = 1 << 16;  // Down the rows. They take further ones in turn.

__global__ void __launch_bounds__(kThreads) gather_rows(const __grid_constant__ GatherCall call) {
  const int column = (static_cast<int>(blockIdx.y) * kThreads + thread_index()) * kOctet;
  wait_for_predecessor();
  admit_successor();
  if (column >= call.view.layout.packed_k) return;
#pragma unroll 1
  for (int64_t token = blockIdx.x; token < call.count; token += gridDim.x) call.write_octet(token, column);
}

void launch(const KernelSet& kernels, const GatherCall& call) {
  const int octets = call.view.layout.packed_k / kOctet;
  kernels.launch(entry_of(gather_rows),
                 {.grid_x = static_cast<int>(min_of(call.count, kMostBlocks)),
                  .grid_y = ceil_div(octets, kThreads),
                  .threads = threads_for(octets, kThreads),
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<GatherCall>> make_plan(const GatherSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("gather", device, {entry_of(gather_rows)}, launch);
}

}  // namespace tw::gpu
