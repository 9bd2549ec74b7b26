#include <algorithm>

#include "cuda/ops/copy/strided_copy.h"
#include "cuda/plugin/launchers.h"

namespace tw::gpu {

CopyLauncher::CopyLauncher(const GpuDevice& device) {
  constexpr Conversion kSizes[] = {{1, 1}, {2, 2}, {2, 4}, {4, 2}, {4, 4}, {8, 8}};
  for (const Conversion& conversion : kSizes) {
    for (const bool transposes : {false, true}) kernels_.load(device, copy_kernel(conversion, transposes));
  }
}

void CopyLauncher::operator()(const CopyCall& call) const {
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
  kernels_.launch(copy_kernel(call.conversion, call.transposes),
                  {.grid_x = static_cast<int>(std::min(blocks, kMostBlocks)),
                   .threads = kCopyThreads,
                   .overlap = call.overlap,
                   .stream = call.stream},
                  &params);
}

}  // namespace tw::gpu
