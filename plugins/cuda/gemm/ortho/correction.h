// What a kernel needs to add an Ortho stream.
#pragma once

#include "common/util/matrix.h"
#include "common/weight_types/ortho_layout.h"

namespace tw::gpu {

// The tokens that EntrySums takes. With more, patching the weights is quicker.
inline constexpr int kMostSummedTokens = 2;

struct Correction {
  OrthoStream stream;
  float limit = 0;  // As `patch_limit`, or 0 if the kernel cannot patch. Larger entries are gathered.
  Matrix x;         // As the kernel reads it.
  int32_t tokens = 0;
  int32_t lead = 0;  // Packed column c is its column c - lead.
};

}  // namespace tw::gpu
