// A GPU with a table of tiled kernels. It settles which family serves a plan.
#pragma once

#include "cuda/gemm/portable/gemm.h"
#include "cuda/plugin/common_device.h"

namespace tw::gpu {

class TiledDevice : public CommonDevice {
 public:
  TiledDevice(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries);

  [[nodiscard]] ValueType weight_rounding(ValueType compute) const noexcept override;
  tw_status plan_linear(const LinearSpec& spec, LinearPlan** plan, tw_error* error) noexcept override;
  tw_status plan_attention(const AttentionSpec& spec, PlanOf<AttentionCall>** plan, tw_error* error) noexcept override;

 protected:
  [[nodiscard]] virtual std::unique_ptr<Gemm> make_gemm(const LinearSpec& spec, int family) const;

 private:
  Architecture architecture_;
  std::span<const TileEntry> entries_;
  TiledLimits limits_;
};

// Each plugin links one definition.
std::unique_ptr<Device> make_device(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries);

}  // namespace tw::gpu
