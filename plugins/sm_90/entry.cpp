#include <array>
#include <utility>

#include "cuda/gemm/wgmma_plan.h"
#include "sm_90/tiles.h"

namespace tw::sm_90 {
namespace {

template <size_t... kIndex>
std::array<gpu::WgmmaEntry, sizeof...(kIndex)> all_entries(std::index_sequence<kIndex...> /*indices*/) {
  return {tile_entry<kIndex>()...};
}

class Hopper final : public gpu::GpuDevice {
 public:
  explicit Hopper(int32_t id) : GpuDevice(id) {
    checked([&](tw_error* error) { return enter(error, [&] { limits_ = gpu::measure_limits(*this, entries_); }); });
  }

  tw_status plan_linear(const LinearSpec& spec, LinearPlan** plan, tw_error* error) noexcept override {
    return enter(error, [&] { *plan = gpu::make_wgmma_plan(*this, limits_, entries_, spec).release(); });
  }

 private:
  std::array<gpu::WgmmaEntry, std::size(kTiles)> entries_ = all_entries(std::make_index_sequence<std::size(kTiles)>());
  gpu::GpuLimits limits_;
};

tw_status open_device(int32_t device_id, int32_t /*threads*/, Device** device, tw_error* error) noexcept {
  return guarded(error, [&] { *device = std::make_unique<Hopper>(device_id).release(); });
}

}  // namespace
}  // namespace tw::sm_90

const tw::Plugin* tw_plugin() {
  // Any driver of the toolkit's major version will do.
  static constexpr tw::Plugin kPlugin{tw::kBuildId, "sm_90", 90, CUDA_VERSION / 1000 * 1000, tw::sm_90::open_device};
  return &kPlugin;
}
