// For a plugin that has nothing but tiled kernels.
#include "cuda/plugin/tiled_device.h"

namespace tw::gpu {

std::unique_ptr<Device> make_device(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries) {
  return std::make_unique<TiledDevice>(id, architecture, entries);
}

}  // namespace tw::gpu
