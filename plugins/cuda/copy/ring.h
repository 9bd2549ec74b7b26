#pragma once

#include <cstdint>

#include "common/util/portable.h"

namespace tw::gpu {

inline constexpr int kMaxStages = 8;

// A place in a ring of stages. The parity flips with each lap, as an mbarrier's does with each phase.
struct RingPosition {
  int stage = 0;
  uint32_t parity = 0;

  TW_HOST_DEVICE void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

}  // namespace tw::gpu
