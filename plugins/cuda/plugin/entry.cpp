// The entry point of every GPU plugin.
#include <algorithm>

#include "cuda/plugin/table.h"
#include "cuda/plugin/tiled_device.h"

namespace tw::TW_PLUGIN {
namespace {

tw_status open_device(int32_t device_id, int32_t /*threads*/, Device** device, tw_error* error) noexcept {
  return guarded(error, [&] {
    static const auto entries = tile_entries(std::make_index_sequence<std::size(kTiles)>());
    *device = gpu::make_device(device_id, kArchitecture, entries).release();
  });
}

}  // namespace
}  // namespace tw::TW_PLUGIN

const tw::Plugin* tw_plugin() {
  using tw::TW_PLUGIN::kArchitecture;
  // Any driver of the toolkit's major version will do.
  static constexpr tw::Plugin kPlugin{tw::kBuildId, kArchitecture.name,
                                      std::max(kArchitecture.max_capability, TW_TEST_CAPABILITY),
                                      CUDA_VERSION / 1000 * 1000, tw::TW_PLUGIN::open_device};
  return &kPlugin;
}
