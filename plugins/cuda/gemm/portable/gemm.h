// The families that run on the portable kernel.
#pragma once

#include "cuda/gemm/portable/tile.h"
#include "cuda/gemm/shared/grouped_gemm.h"

namespace tw::gpu {

// Each plugin's manifest defines these.
std::span<const ManifestEntry<Tile>> portable_manifest();
std::span<const ManifestEntry<Tile>> grouped_portable_manifest();

// Inside the device's context.
std::unique_ptr<Gemm> make_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family);
std::unique_ptr<GroupedGemm> make_grouped_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family);

}  // namespace tw::gpu
