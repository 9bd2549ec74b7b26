// The tuned family of an architecture with wgmma.
#pragma once

#include <memory>
#include <span>

#include "cuda/gemm/hopper/tile.h"
#include "cuda/gemm/shared/gemm.h"

namespace tw::gpu {

// Each plugin's manifest defines it.
std::span<const ManifestEntry<WgmmaTile>> hopper_manifest();

// Inside the device's context.
std::unique_ptr<Gemm> make_hopper_gemm(const GpuDevice& device, const LinearSpec& spec);

}  // namespace tw::gpu
