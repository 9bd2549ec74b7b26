// The entry point of every GPU plugin.
#include "common/util/target.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

class PluginDevice final : public GpuDevice {
 public:
  explicit PluginDevice(int32_t id) : GpuDevice(id, kTarget) {}

  tw_status plan(OperationId operation, const void* spec, Plan** plan, tw_error* error) noexcept override {
    return enter(
        error, [&] { visit_spec(operation, spec, [&](const auto& own) { *plan = make_plan(own, *this).release(); }); });
  }
};

tw_status open_device(int32_t device_id, int32_t /*threads*/, Device** device, tw_error* error) noexcept {
  return guarded(error, [&] { *device = std::make_unique<PluginDevice>(device_id).release(); });
}

}  // namespace
}  // namespace tw::gpu

const tw::Plugin* tw_plugin() {
  static constexpr tw::Plugin kPlugin{
      tw::kBuildId, tw::kTarget.name,    tw::kTarget.min_capability, tw::kTarget.max_capability,
      CUDA_VERSION, tw::gpu::open_device};
  return &kPlugin;
}
