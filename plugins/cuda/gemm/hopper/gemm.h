// The tuned family of an architecture with wgmma.
#pragma once

#include <memory>
#include <span>

#include "cuda/gemm/hopper/tile.h"
#include "cuda/gemm/shared/grouped_gemm.h"

namespace tw::gpu {

// Each plugin's manifest defines these.
std::span<const ManifestEntry<WgmmaTile>> hopper_manifest();
std::span<const ManifestEntry<WgmmaTile>> grouped_hopper_manifest();

// Inside the device's context.
std::unique_ptr<Gemm> make_hopper_gemm(const GpuDevice& device, const LinearSpec& spec);
std::unique_ptr<GroupedGemm> make_grouped_hopper_gemm(const GpuDevice& device, const LinearSpec& spec);

}  // namespace tw::gpu
