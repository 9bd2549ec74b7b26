// Ampere: A100, A30. Its PTX also serves every GPU that is newer than the other plugins.
#pragma once

#include "cuda/gemm/portable/tile.h"

namespace tw::sm_80 {

inline constexpr gpu::Architecture kArchitecture{"sm_80", 80, 999, 163 << 10, 99 << 10};

inline constexpr gpu::Tile kTiles[] = {
    {.family = TW_FAMILY_TUNED, .tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 8, .stages = 4},
    {.family = TW_FAMILY_TUNED, .tokens = 8, .bands = 1, .row_warps = 3, .k_warps = 5, .stages = 4},
    {.family = TW_FAMILY_TUNED, .tokens = 8, .bands = 2, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 8, .bands = 1, .row_warps = 5, .k_warps = 3, .stages = 4},
    {.family = TW_FAMILY_TUNED, .tokens = 8, .bands = 2, .row_warps = 4, .k_warps = 2, .stages = 4, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 1, .row_warps = 3, .k_warps = 4, .stages = 4},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 2, .row_warps = 2, .k_warps = 4, .stages = 4, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 1, .row_warps = 5, .k_warps = 3, .stages = 4},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 2, .row_warps = 4, .k_warps = 2, .stages = 4, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 32, .bands = 2, .row_warps = 2, .k_warps = 4, .stages = 3},
    {.family = TW_FAMILY_TUNED, .tokens = 64, .bands = 2, .row_warps = 4, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 64, .bands = 4, .row_warps = 4, .resident = 2},
    {.family = TW_FAMILY_TUNED, .tokens = 128, .bands = 2, .row_warps = 8, .stages = 3},
    {.family = TW_FAMILY_WMMA, .tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .resident = 2},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 3, .resident = 2},
    {.family = TW_FAMILY_STANDARD, .tokens = 16, .bands = 2, .row_warps = 4, .resident = 3},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 1, .row_warps = 2, .k_warps = 4, .stages = 4, .dense = true},
    {.family = TW_FAMILY_TUNED, .tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 4, .dense = true},
    {.family = TW_FAMILY_TUNED, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .dense = true},
    {.family = TW_FAMILY_TUNED, .tokens = 128, .bands = 2, .row_warps = 4, .resident = 2, .dense = true},
    {.family = TW_FAMILY_WMMA, .tokens = 16, .bands = 1, .row_warps = 4, .stages = 4, .resident = 2, .dense = true},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .dense = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2, .dense = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 16, .bands = 2, .row_warps = 4, .resident = 2, .dense = true},
    {.family = TW_FAMILY_TUNED,
     .tokens = 8,
     .bands = 1,
     .row_warps = 2,
     .k_warps = 4,
     .stages = 4,
     .resident = 2,
     .int8 = true},
    {.family = TW_FAMILY_TUNED,
     .tokens = 16,
     .bands = 1,
     .row_warps = 4,
     .k_warps = 2,
     .stages = 4,
     .resident = 2,
     .int8 = true},
    {.family = TW_FAMILY_TUNED,
     .tokens = 32,
     .bands = 2,
     .row_warps = 2,
     .k_warps = 2,
     .stages = 3,
     .resident = 2,
     .int8 = true},
    {.family = TW_FAMILY_TUNED, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .int8 = true},
    {.family = TW_FAMILY_TUNED, .tokens = 96, .bands = 2, .row_warps = 8, .stages = 3, .int8 = true},
    {.family = TW_FAMILY_WMMA, .tokens = 64, .bands = 2, .row_warps = 4, .stages = 3, .resident = 2, .int8 = true},
    {.family = TW_FAMILY_STANDARD, .tokens = 8, .bands = 1, .row_warps = 4, .stages = 3, .resident = 2, .int8 = true},
};
static_assert(gpu::fits(kTiles, kArchitecture));

}  // namespace tw::sm_80
