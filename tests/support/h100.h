#pragma once

#include "cuda/gemm/hopper/heuristic.h"

namespace tw::gpu {

// As the driver reports them for an H100 SXM.
inline constexpr GpuLimits kH100{
    132, 228 << 10, {{132, 66, 39, 30, 22, 17, 15, 15}, {264, 132, 79, 62, 47, 39, 32, 30}}};

}  // namespace tw::gpu
