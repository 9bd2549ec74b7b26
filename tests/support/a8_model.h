// Mode a8, written from docs/a8.md. What that gives in FP32 is FP32 here, and the rest FP64.
#pragma once

#include "support/quantized.h"

namespace test {

struct Int8Rows {
  Dense values;
  Dense scales;  // One row.

  [[nodiscard]] Dense dequantized() const;
};

// Each column divided by its factor, if there are any.
Dense smoothed(Dense x, const Dense& smoothing);
// `given` has no scale, one, or one for each row of a batch or of all batches.
Int8Rows quantize_rows(const Dense& x, const Dense& given = {});
// The weights that are multiplied. `ortho` may be empty.
Dense a8_weights(const Quantized& base, const Dense& ortho = {}, float alpha = 1);

}  // namespace test
