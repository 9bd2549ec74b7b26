// Mode a8's weights, written from docs/a8.md. What that gives in FP32 is FP32 here, and the rest FP64.
#pragma once

#include "support/quantized.h"

namespace test {

// The weights that are multiplied. `ortho` may be empty.
Dense a8_weights(const Quantized& base, const Dense& ortho = {}, float alpha = 1);
// The same for eight-bit codes in groups, given each weight's scale and zero.
Dense a8_weights_of_bytes(const Dense& weights, const Dense& scales, const Dense& zeros);

}  // namespace test
