// The families that run on the portable kernel.
#pragma once

#include "cuda/gemm/portable/tile.h"
#include "cuda/gemm/shared/gemm.h"

namespace tw::gpu {

// Each plugin's manifest defines it.
std::span<const ManifestEntry<Tile>> portable_manifest();

// Inside the device's context.
std::unique_ptr<Gemm> make_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family);

}  // namespace tw::gpu
