// The elementwise gate. A thread takes one octet.
#include "common/ops/gate.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kThreads = 256;

TW_HOST_DEVICE int64_t octets_of(const GateCall& call) {
  return int64_t{call.batches} * call.rows * ceil_div(call.columns, kOctet);
}

__global__ void __launch_bounds__(kThreads) gate(const __grid_constant__ GateCall call) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + thread_index();
  const int per_row = ceil_div(call.columns, kOctet);
  const auto line = static_cast<int>(index / per_row);
  const int column = static_cast<int>(index % per_row) * kOctet;
  wait_for_predecessor();
  admit_successor();
  if (index < octets_of(call)) call.finish(line, column);
}

void launch(const KernelSet& kernels, const GateCall& call) {
  kernels.launch(entry_of(gate),
                 {.grid_x = static_cast<int>(ceil_div<int64_t>(octets_of(call), kThreads)),
                  .threads = kThreads,
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<GateCall>> make_plan(const GateSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("gate", device, {entry_of(gate)}, launch);
}

}  // namespace tw::gpu
