// The Hopper grouped GEMM kernel's parameter.
#pragma once

#include "cuda/gemm/hopper/params.h"
#include "cuda/gemm/shared/grouped_work.h"

namespace tw::gpu {

// The experts of a single token's next product. Each block asks L2 for its share of each.
struct NextExperts {
  const uint8_t* data = nullptr;
  int32_t bytes = 0;  // Of one; 0 if none is to be fetched.
  int32_t share = 0;
};

struct GroupedWgmmaParams {    // NOLINT(*Padding)
  CUtensorMap x[kMostWidths];  // For each of the tile's widths.
  GroupedWork work;
  NextExperts next;
  WgmmaParams gemm;  // It has no epilogue and no maps of x or y.
};

}  // namespace tw::gpu
