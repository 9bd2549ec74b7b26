// Hopper's tuned family runs on wgmma.
#include <array>
#include <utility>

#include "cuda/gemm/hopper/gemm.h"
#include "cuda/plugin/tiled_device.h"
#include "sm_90/wgmma_tiles.h"

namespace tw::gpu {
namespace {

template <size_t... kIndex>
std::array<WgmmaEntry, sizeof...(kIndex)> wgmma_entries(std::index_sequence<kIndex...> /*indices*/) {
  return {sm_90::wgmma_tile_entry<kIndex>()...};
}

class Hopper final : public TiledDevice {
 public:
  Hopper(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries)
      : TiledDevice(id, architecture, entries) {
    checked([&](tw_error* error) { return enter(error, [&] { limits_ = measure_limits(*this, entries_); }); });
  }

 protected:
  [[nodiscard]] std::unique_ptr<Gemm> make_gemm(const LinearSpec& spec, int family) const override {
    return family == TW_FAMILY_TUNED ? make_wgmma_gemm(*this, limits_, entries_, spec)
                                     : TiledDevice::make_gemm(spec, family);
  }

 private:
  static constexpr size_t kCount = std::size(sm_90::kWgmmaTiles);
  std::array<WgmmaEntry, kCount> entries_ = wgmma_entries(std::make_index_sequence<kCount>());
  GpuLimits limits_;
};

}  // namespace

std::unique_ptr<Device> make_device(int32_t id, const Architecture& architecture, std::span<const TileEntry> entries) {
  return std::make_unique<Hopper>(id, architecture, entries);
}

}  // namespace tw::gpu
