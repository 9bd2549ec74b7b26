// Decodes a weight into its transpose. A block takes one slab, and turns it around in shared memory.
#include "common/ops/transpose_weight.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kThreads = 256;

// The grid is (row blocks, slabs), so that neighbouring blocks write neighbouring memory.
__global__ void __launch_bounds__(kThreads) transpose_weight(const __grid_constant__ TransposeWeightCall call) {
  __shared__ SlabTransposer::Tile tile;
  const SlabTransposer slab(call, static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y), thread_index(), kThreads);
  wait_for_predecessor();
  admit_successor();
  slab.decode(tile);
  __syncthreads();
  slab.correct(tile);
  __syncthreads();
  slab.store(tile);
}

void launch(const KernelSet& kernels, const TransposeWeightCall& call) {
  kernels.launch(entry_of(transpose_weight),
                 {.grid_x = call.view.layout.row_blocks(),
                  .grid_y = call.slabs(),
                  .threads = kThreads,
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<TransposeWeightCall>> make_plan(const TransposeWeightSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("transpose_weight", device, {entry_of(transpose_weight)}, launch);
}

}  // namespace tw::gpu
