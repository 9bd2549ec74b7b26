// Hopper's tuned family.
#pragma once

#include <memory>
#include <span>

#include "cuda/gemm/hopper/heuristic.h"
#include "cuda/gemm/shared/gemm.h"

namespace tw::gpu {

// Both are called inside the device's context.
GpuLimits measure_limits(const GpuDevice& device, std::span<const WgmmaEntry> entries);
std::unique_ptr<Gemm> make_wgmma_gemm(const GpuDevice& device, const GpuLimits& limits,
                                      std::span<const WgmmaEntry> entries, const LinearSpec& spec);

}  // namespace tw::gpu
