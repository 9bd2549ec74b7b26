// The operations in FP64, written from the header's definitions.
#pragma once

#include <array>

#include "support/numbers.h"

namespace test {

inline constexpr tw_epilogue_attrs kRareActivations[] = {{.activation = TW_ACTIVATION_SIGMOID},
                                                         {.activation = TW_ACTIVATION_RELU_SQUARED},
                                                         {.activation = TW_ACTIVATION_TANH_CAP, .cap = 1.5},
                                                         {.activation = TW_ACTIVATION_TANH_CAP, .cap = 0x1p20}};

double activate(double v, const tw_epilogue_attrs& attrs);

// x . weights^T. Batches lie one above the other.
Dense multiply(const Dense& x, const Dense& weights, int64_t batches = 1);

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

// Absent matrices are empty.
struct EpilogueInputs {
  tw_epilogue_attrs attrs{};
  int64_t batch_rows = 0;
  Dense bias;  // A row for each batch, or one for all.
  Dense residual;
  Dense old_y;
  double alpha = 1;
  double beta = 0;
  uint64_t seed = 0;
  uint64_t offset = 0;
};

struct EpilogueOutputs {
  Dense y;
  Dense mask;  // In bytes, as the attrs ask.
};

EpilogueOutputs apply_epilogue(const Dense& products, const EpilogueInputs& in);

double relative_error(const Dense& got, const Dense& reference);
enum class Rows : uint8_t { kEven, kUneven };
// The relative error is at most `tolerance`, and each element is within 4 x that x (|reference| + its RMS). Of uneven
// rows, one whose own RMS is larger goes by that.
void check_close(const Dense& got, const Dense& reference, double tolerance, Rows rows = Rows::kEven);

}  // namespace test
