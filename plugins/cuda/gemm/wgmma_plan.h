// The linear layer on the wgmma kernels.
#pragma once

#include <memory>
#include <span>

#include "cuda/gemm/wgmma_heuristic.h"
#include "cuda/runtime/device.h"

namespace tw::gpu {

// Both are called inside the device's context.
GpuLimits measure_limits(const GpuDevice& device, std::span<const WgmmaEntry> entries);
std::unique_ptr<LinearPlan> make_wgmma_plan(const GpuDevice& device, const GpuLimits& limits,
                                            std::span<const WgmmaEntry> entries, const LinearSpec& spec);

}  // namespace tw::gpu
