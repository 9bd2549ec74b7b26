// Ada: RTX 40, L4, L40.
#pragma once

#include "sm_86/tiles.h"

namespace tw::sm_89 {

inline constexpr gpu::Architecture kArchitecture{"sm_89", 89, 89, 99 << 10};

// Its SMs have the same registers and shared memory.
inline constexpr const auto& kTiles = sm_86::kTiles;
static_assert(gpu::fits(kTiles, kArchitecture));

}  // namespace tw::sm_89
