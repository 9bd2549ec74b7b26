// The tiles of the tuned family.
#pragma once

#include "cuda/gemm/hopper/tile.h"

namespace tw::sm_90 {

inline constexpr gpu::WgmmaTile kWgmmaTiles[] = {
    {.tokens = 8, .groups = 2, .resident = 2},
    {.tokens = 8, .groups = 3},
    {.tokens = 8, .groups = 4},
    {.tokens = 8, .groups = 7, .by_warps = true, .fewest_groups = 5},
    {.tokens = 16, .groups = 2, .resident = 2},
    {.tokens = 16, .groups = 3},
    {.tokens = 16, .groups = 4},
    {.tokens = 16, .groups = 7, .by_warps = true, .fewest_groups = 5},
    {.tokens = 32, .groups = 2, .resident = 2},
    {.tokens = 32, .groups = 3},
    {.tokens = 32, .groups = 4},
    {.tokens = 64, .groups = 2, .looks_ahead = true},
    {.tokens = 64, .groups = 3},
    {.tokens = 64, .groups = 4, .registers = 112},
    {.tokens = 96, .groups = 2, .looks_ahead = true},
    {.tokens = 96, .groups = 3, .registers = 160},
    {.tokens = 128, .groups = 2, .looks_ahead = true},
    {.tokens = 128, .groups = 3, .registers = 160},
    {.tokens = 192, .groups = 2, .registers = 232},
    {.tokens = 256, .groups = 2, .registers = 232},
    {.tokens = 16, .groups = 2, .resident = 2, .dense = true},
    {.tokens = 32, .groups = 2, .resident = 2, .dense = true},
    {.tokens = 64, .groups = 2, .dense = true},
    {.tokens = 128, .groups = 2, .dense = true},
    {.tokens = 192, .groups = 2, .registers = 232, .dense = true},
    {.tokens = 256, .groups = 2, .registers = 232, .dense = true},
    {.tokens = 16, .groups = 2, .resident = 2, .int8 = true},
    {.tokens = 16, .groups = 3, .int8 = true},
    {.tokens = 16, .groups = 4, .int8 = true},
    {.tokens = 16, .groups = 7, .int8 = true, .by_warps = true, .fewest_groups = 5},
    {.tokens = 32, .groups = 2, .resident = 2, .int8 = true},
    {.tokens = 32, .groups = 3, .int8 = true},
    {.tokens = 32, .groups = 4, .int8 = true},
    {.tokens = 64, .groups = 2, .looks_ahead = true, .int8 = true},
    {.tokens = 64, .groups = 3, .int8 = true},
    {.tokens = 64, .groups = 4, .registers = 112, .int8 = true},
    {.tokens = 128, .groups = 2, .looks_ahead = true, .int8 = true},
    {.tokens = 128, .groups = 3, .registers = 160, .int8 = true},
    {.tokens = 192, .groups = 2, .registers = 232, .int8 = true},
    {.tokens = 192, .groups = 3, .registers = 160, .int8 = true},
    {.tokens = 256, .groups = 2, .registers = 232, .int8 = true},
};

template <int kIndex>
gpu::WgmmaEntry wgmma_tile_entry();

}  // namespace tw::sm_90
