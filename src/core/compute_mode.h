#pragma once

#include "common/util/value_types.h"
#include "core/structs.h"

namespace tw {

// What a TW_COMPUTE_* value stands for.
struct ComputeMode {
  ComputeType type = ComputeType::kF32;
  bool scales_blocks = false;  // As in LinearSpec.
};

inline ComputeMode read_compute(int32_t compute, ComputeMode by_default) {
  switch (compute) {
    case TW_COMPUTE_DEFAULT: return by_default;
    case TW_COMPUTE_A16_F16: return {ComputeType::kF16};
    case TW_COMPUTE_A16_BF16: return {ComputeType::kBf16};
    case TW_COMPUTE_F32: return {ComputeType::kF32};
    case TW_COMPUTE_A8: return {ComputeType::kInt8};
    case TW_COMPUTE_FP8: return {ComputeType::kFp8};
    case TW_COMPUTE_FP8_BLOCKS: return {ComputeType::kFp8, true};
    default: refuse_enumerator(compute, "attrs.compute", "TW_COMPUTE_*");
  }
}

}  // namespace tw
