// A model of a wgmma kernel's time, by which candidates are ranked.
#pragma once

#include "cuda/gemm/hopper/cost_model.h"
#include "cuda/gemm/hopper/heuristic.h"

namespace tw::gpu {

// Both are in microseconds. The first is what a block takes to decode and multiply one pipeline stage, if `together`
// blocks share its SM.
double stage_time(const CostModel& model, const WgmmaTile& tile, const WgmmaProblem& problem, int together);
double estimate_time(const WgmmaChoice& choice, const WgmmaSchedule& schedule, const WgmmaProblem& problem,
                     const GpuLimits& limits, const CostModel& model = {});

}  // namespace tw::gpu
