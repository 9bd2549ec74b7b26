// Quantized activations, written from the header. What that gives in FP32 is FP32 here, and the rest FP64.
#pragma once

#include "support/numbers.h"

namespace test {

// `compute` is TW_COMPUTE_A8 or one of the two for FP8.
inline tw_dtype quantized_type(int32_t compute) {
  return compute == TW_COMPUTE_A8 ? tilewright::kInt8 : tilewright::kFloat8E4m3;
}
inline int64_t scales_a_row(int32_t compute, int64_t k) {
  return compute == TW_COMPUTE_FP8_BLOCKS ? (k + 127) / 128 : 1;
}

struct ScaledRows {
  int32_t compute;
  Dense values;
  Dense scales;  // Taken row by row, and from the start again if they run out.

  [[nodiscard]] Dense dequantized() const;
};

// RMSNorm, if there is a weight. Only the sum of squares is FP64.
Dense normalized(Dense x, const Dense& weight, double epsilon);
// Each column divided by its factor, if there are any.
Dense smoothed(Dense x, const Dense& smoothing);
// `given` has no scale, one, or one for each row of a batch or of all batches.
ScaledRows quantize_rows(int32_t compute, const Dense& x, const Dense& given = {});

}  // namespace test
