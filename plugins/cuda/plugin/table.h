// The tile table of TW_PLUGIN, the architecture that is being built.
#pragma once

#include <array>
#include <utility>

#include TW_TILES_HEADER

namespace tw::TW_PLUGIN {

template <int kIndex>
gpu::TileEntry tile_entry();

template <size_t... kIndex>
std::array<gpu::TileEntry, sizeof...(kIndex)> tile_entries(std::index_sequence<kIndex...> /*indices*/) {
  return {tile_entry<kIndex>()...};
}

}  // namespace tw::TW_PLUGIN
