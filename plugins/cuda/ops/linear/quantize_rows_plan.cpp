#include "common/ops/linear.h"
#include "cuda/ops/linear/staging.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

void launch(const KernelSet& kernels, const QuantizeRowsCall& call) {
  for_each_range(call.batches, kMaxGridZ, [&](Range batches) {
    const QuantizeParams params{.source = {.from = call.x.of_batch(batches.first),
                                           .weight = {.k = call.columns, .packed_k = call.columns},
                                           .smoothing = call.smoothing},
                                .given = call.x_scales.from(batches.first, 0),
                                .quantized = call.y.of_batch(batches.first),
                                .scales = call.y_scales.from(batches.first, 0)};
    kernels.launch(params.source.is_plain() ? plain_quantize_kernel(call.y.type) : quantize_kernel(call.y.type),
                   quantize_launch(call.rows, call.columns, batches.count, call.overlap, call.stream), &params);
  });
}

}  // namespace

std::unique_ptr<PlanOf<QuantizeRowsCall>> make_plan(const QuantizeRowsSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("quantize_rows", device,
                       {quantize_kernel(ValueType::kInt8), quantize_kernel(ValueType::kFp8),
                        plain_quantize_kernel(ValueType::kInt8), plain_quantize_kernel(ValueType::kFp8)},
                       launch);
}

}  // namespace tw::gpu
