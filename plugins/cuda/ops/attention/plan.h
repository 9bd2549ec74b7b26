#pragma once

#include <memory>

#include "cuda/runtime/device.h"

namespace tw::gpu {

// Inside the device's context.
std::unique_ptr<PlanOf<AttentionCall>> make_attention_plan(const GpuDevice& device, const AttentionSpec& spec,
                                                           bool can_overlap, int shared_per_block);

}  // namespace tw::gpu
