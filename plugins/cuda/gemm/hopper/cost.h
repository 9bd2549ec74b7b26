// A model of a wgmma kernel's time, by which candidates are ranked.
#pragma once

#include "cuda/gemm/hopper/cost_model.h"
#include "cuda/gemm/hopper/heuristic.h"

namespace tw::gpu {

// In microseconds.
double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& schedule, const WgmmaProblem& problem,
                     const GpuLimits& limits, const CostModel& model = {});

}  // namespace tw::gpu
