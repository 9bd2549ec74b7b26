#pragma once

#include "common/util/value_types.h"
#include "core/structs.h"

namespace tw {

// The type that a TW_COMPUTE_* value multiplies in.
inline ComputeType read_compute(int32_t compute, ComputeType by_default) {
  switch (compute) {
    case TW_COMPUTE_DEFAULT: return by_default;
    case TW_COMPUTE_A16_F16: return ComputeType::kF16;
    case TW_COMPUTE_A16_BF16: return ComputeType::kBf16;
    case TW_COMPUTE_F32: return ComputeType::kF32;
    case TW_COMPUTE_A8: return ComputeType::kInt8;
    default: refuse_enumerator(compute, "attrs.compute", "TW_COMPUTE_*");
  }
}

}  // namespace tw
