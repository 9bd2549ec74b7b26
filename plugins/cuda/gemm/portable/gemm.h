// The families that run on the tiled kernel.
#pragma once

#include "cuda/gemm/portable/selector.h"
#include "cuda/gemm/shared/gemm.h"

namespace tw::gpu {

std::unique_ptr<Gemm> make_tiled_gemm(const GpuDevice& device, const TiledLimits& limits,
                                      std::span<const TileEntry> entries, const LinearSpec& spec, int family);

}  // namespace tw::gpu
