// Checkpoints in every format, and what can be done with a weight.
#pragma once

#include "fuzz/scene.h"

namespace fuzz {

// A whole matrix, with random contents. K is rounded up where the format needs it.
tw_weight_source describe_source(Scene& scene, int64_t n, int64_t k);

// The same, of any weight type that has this TW_COMPUTE_* mode. The one above is INT4.
tw_weight_source describe_any(Scene& scene, int64_t n, int64_t k, int32_t compute);

// For calls that need a weight. It is null if the scene's strides have made the source invalid.
tilewright::Weight some_weight(Scene& scene, bool gated);
// The same, from one or several sources of types that have the mode.
tilewright::Weight any_weight(Scene& scene, bool gated, int32_t compute);

// Row by row.
std::vector<float> dequantized(const tw_weight* weight, const tw_dequantize_attrs& attrs = {});

// Runs the kernels over everything that was packed, and checks the FP32 product against the dequantized weights.
void multiply(Scene& scene, const tw_weight* weight, const tw_ortho* ortho, int32_t compute);

// Checks that gather gives `weights`, which are the dequantized ones.
void gather_all(const tw_weight* weight, const std::vector<float>& weights);

}  // namespace fuzz
