// A GPU with the operations that are the same on every architecture.
#pragma once

#include "cuda/runtime/device.h"

namespace tw::gpu {

class CommonDevice : public GpuDevice {
 public:
  CommonDevice(int32_t id, bool can_overlap) : GpuDevice(id), can_overlap_(can_overlap) {}

  tw_status plan_quantize_rows(PlanOf<QuantizeRowsCall>** plan, tw_error* error) noexcept override;
  tw_status plan_epilogue(PlanOf<EpilogueCall>** plan, tw_error* error) noexcept override;
  tw_status plan_epilogue_backward(int32_t summed_columns, PlanOf<EpilogueBackwardCall>** plan,
                                   tw_error* error) noexcept override;
  tw_status plan_copy(PlanOf<CopyCall>** plan, tw_error* error) noexcept override;
  tw_status plan_kv_write(PlanOf<KvWriteCall>** plan, tw_error* error) noexcept override;
  tw_status plan_rms_norm(PlanOf<RmsNormCall>** plan, tw_error* error) noexcept override;
  tw_status plan_rotary(PlanOf<RotaryCall>** plan, tw_error* error) noexcept override;
  tw_status plan_argmax(PlanOf<ArgmaxCall>** plan, tw_error* error) noexcept override;

 private:
  template <typename Launcher, typename Call>
  tw_status plan_with(const char* name, PlanOf<Call>** plan, tw_error* error, uint64_t workspace_size = 0) noexcept;

  bool can_overlap_;
};

}  // namespace tw::gpu
