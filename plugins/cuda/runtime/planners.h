// The GPU's side of the table of operations. Each operation's folder in cuda/ops defines its `make_plan`, which is
// called inside the device's context.
#pragma once

#include <memory>

#include "common/interface/simple_plan.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_DECLARE(Spec, Call) std::unique_ptr<PlanOf<Call>> make_plan(const Spec& spec, const GpuDevice& device);
TW_OPERATIONS(TW_DECLARE)
#undef TW_DECLARE

// The plan of an operation that has no kernels to rank. `launch` enqueues a call with those that are loaded here. It
// runs inside the device's context, and sees `overlap` only where the architecture can honour it.
template <typename Call>
std::unique_ptr<PlanOf<Call>> plan_launches(const char* name, const GpuDevice& device,
                                            const std::vector<const void*>& entries,
                                            void (*launch)(const KernelSet&, const Call&),
                                            uint64_t workspace_size = 0) {
  auto run = [&device, launch, kernels = KernelSet(device, entries)](Call call, tw_error* error) {
    call.overlap = call.overlap && device.architecture().has(Feature::kDependentLaunch);
    return device.enter(error, [&] { launch(kernels, call); });
  };
  return make_simple_plan<Call>(name, std::move(run), workspace_size);
}

}  // namespace tw::gpu
