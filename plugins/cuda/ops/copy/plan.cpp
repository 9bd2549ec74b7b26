#include <algorithm>

#include "cuda/ops/copy/strided_copy.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

void launch(const KernelSet& kernels, const CopyCall& call) {
  constexpr uint64_t kMostBlocks = 1 << 20;  // They take further units in turn.
  const auto along = [&](int dim, int unit) { return ceil_div<uint64_t>(call.dims[dim].extent, unit); };
  CopyParams params{.call = call};
  if (call.transposes) {
    for (int dim = 0; dim < 2; ++dim) params.units_along[dim] = along(dim, kTransposedSide);
    params.units = params.units_along[0] * params.units_along[1] * call.elements_from(2);
  } else {
    params.units_along[0] = along(0, run_length(call.conversion.from_size, call.conversion.to_size));
    params.units = params.units_along[0] * call.elements_from(1);
  }
  const auto blocks = ceil_div<uint64_t>(params.units, call.transposes ? 1 : kCopyThreads);
  kernels.launch(copy_kernel(call.conversion, call.transposes),
                 {.grid_x = static_cast<int>(std::min(blocks, kMostBlocks)),
                  .threads = kCopyThreads,
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &params);
}

}  // namespace

std::unique_ptr<PlanOf<CopyCall>> make_plan(const CopySpec& /*spec*/, const GpuDevice& device) {
  constexpr Conversion kSizes[] = {{1, 1}, {2, 2}, {2, 4}, {4, 2}, {4, 4}, {8, 8}};
  std::vector<const void*> entries;
  for (const Conversion& conversion : kSizes) {
    for (const bool transposes : {false, true}) entries.push_back(copy_kernel(conversion, transposes));
  }
  return plan_launches("copy", device, entries, launch);
}

}  // namespace tw::gpu
