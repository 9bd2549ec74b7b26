#include "cuda/plugin/common_device.h"

#include "common/interface/simple_plan.h"
#include "common/ops/epilogue_alone.h"
#include "common/ops/epilogue_backward.h"
#include "common/ops/kv_write.h"
#include "common/ops/rms_norm.h"
#include "common/ops/strided_copy.h"
#include "cuda/plugin/launchers.h"

namespace tw::gpu {

template <typename Launcher, typename Call>
tw_status CommonDevice::plan_with(const char* name, PlanOf<Call>** plan, tw_error* error,
                                  uint64_t workspace_size) noexcept {
  return enter(error, [&] {
    auto run = [this, launcher = Launcher(*this)](Call call, tw_error* failure) {
      call.overlap = call.overlap && can_overlap_;
      return enter(failure, [&] { launcher(call); });
    };
    *plan = new_simple_plan<Call>(name, std::move(run), workspace_size);
  });
}

tw_status CommonDevice::plan_quantize_rows(PlanOf<QuantizeRowsCall>** plan, tw_error* error) noexcept {
  return plan_with<QuantizeRowsLauncher>("quantize_rows", plan, error);
}

tw_status CommonDevice::plan_epilogue(PlanOf<EpilogueCall>** plan, tw_error* error) noexcept {
  return plan_with<EpilogueLauncher>("epilogue", plan, error);
}

tw_status CommonDevice::plan_epilogue_backward(int32_t summed_columns, PlanOf<EpilogueBackwardCall>** plan,
                                               tw_error* error) noexcept {
  return plan_with<BackwardLauncher>("epilogue_backward", plan, error,
                                     BackwardLauncher::workspace_size(summed_columns));
}

tw_status CommonDevice::plan_copy(PlanOf<CopyCall>** plan, tw_error* error) noexcept {
  return plan_with<CopyLauncher>("copy", plan, error);
}

tw_status CommonDevice::plan_kv_write(PlanOf<KvWriteCall>** plan, tw_error* error) noexcept {
  return plan_with<KvWriteLauncher>("kv_write", plan, error);
}

tw_status CommonDevice::plan_rms_norm(PlanOf<RmsNormCall>** plan, tw_error* error) noexcept {
  return plan_with<GlueLauncher>("rms_norm", plan, error);
}

tw_status CommonDevice::plan_rotary(PlanOf<RotaryCall>** plan, tw_error* error) noexcept {
  return plan_with<GlueLauncher>("rotary", plan, error);
}

tw_status CommonDevice::plan_argmax(PlanOf<ArgmaxCall>** plan, tw_error* error) noexcept {
  return plan_with<GlueLauncher>("argmax", plan, error);
}

}  // namespace tw::gpu
