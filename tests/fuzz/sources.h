// Checkpoints in every format, and what can be done with a weight.
#pragma once

#include "fuzz/scene.h"

namespace fuzz {

// A whole matrix, with random contents. K is rounded up where the format needs it.
tw_weight_source describe_source(Scene& scene, int64_t n, int64_t k, bool offsets_allowed, bool float_zeros_allowed);

// The same, of any weight type but INT4.
tw_weight_source describe_blocks(Scene& scene, int64_t n, int64_t k);

// For calls that need a weight. It is null if the scene's strides have made the source invalid.
tilewright::Weight some_weight(Scene& scene, bool gated);

// Row by row.
std::vector<float> dequantized(const tw_weight* weight, const tw_dequantize_attrs& attrs = {});

// Runs the kernels over everything that was packed, and checks the FP32 product against the dequantized weights.
void multiply(Scene& scene, const tw_weight* weight, const tw_ortho* ortho, bool has_mode_a8 = true);

}  // namespace fuzz
