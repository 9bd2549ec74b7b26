// Hopper: H100, H200. Its tuned family has a table of its own.
#pragma once

#include "cuda/gemm/portable/tile.h"

namespace tw::sm_90 {

inline constexpr gpu::Architecture kArchitecture{"sm_90", 90, 90, 227 << 10};

inline constexpr gpu::Tile kTiles[] = {
    {.family = TW_FAMILY_WMMA, .tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .resident = 2},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2},
    {.family = TW_FAMILY_STANDARD, .tokens = 16, .bands = 2, .row_warps = 4, .resident = 3},
    {.family = TW_FAMILY_WMMA, .tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 2, .dense = true},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .dense = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2, .dense = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 16, .bands = 2, .row_warps = 4, .resident = 2, .dense = true},
    {.family = TW_FAMILY_WMMA,
     .tokens = 16,
     .bands = 1,
     .row_warps = 2,
     .k_warps = 4,
     .stages = 3,
     .resident = 2,
     .int8 = true},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .int8 = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2, .int8 = true},
};
static_assert(gpu::fits(kTiles, kArchitecture));

}  // namespace tw::sm_90
