#include "cuda/ops/linear/staging.h"
#include "cuda/plugin/launchers.h"

namespace tw::gpu {

QuantizeRowsLauncher::QuantizeRowsLauncher(const GpuDevice& device) { kernels_.load(device, quantize_kernel()); }

void QuantizeRowsLauncher::operator()(const QuantizeRowsCall& call) const {
  for_each_range(call.batches, kMaxGridZ, [&](Range batches) {
    const QuantizeParams params{.source = {.from = call.x.of_batch(batches.first),
                                           .weight = {.k = call.columns, .packed_k = call.columns},
                                           .smoothing = call.smoothing},
                                .given = call.x_scales.from(batches.first, 0),
                                .quantized = call.y.of_batch(batches.first),
                                .scales = call.y_scales.from(batches.first, 0)};
    kernels_.launch(quantize_kernel(),
                    quantize_launch(call.rows, call.columns, batches.count, call.overlap, call.stream), &params);
  });
}

}  // namespace tw::gpu
