// The experts' operations have no GPU kernels, and GPU work never moves to the CPU.
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

[[noreturn]] void refuse(const char* operation) {
  unsupported("only the cpu plugin runs ", operation, " so far; use a context for TW_DEVICE_CPU");
}

}  // namespace

std::unique_ptr<PlanOf<RouteCall>> make_plan(const RouteSpec& /*spec*/, const GpuDevice& /*device*/) {
  refuse("tw_route");
}

std::unique_ptr<PlanOf<MoeCall>> make_plan(const MoeSpec& /*spec*/, const GpuDevice& /*device*/) { refuse("tw_moe"); }

std::unique_ptr<PlanOf<GroupedLinearCall>> make_plan(const GroupedLinearSpec& /*spec*/, const GpuDevice& /*device*/) {
  refuse("tw_grouped_linear");
}

}  // namespace tw::gpu
