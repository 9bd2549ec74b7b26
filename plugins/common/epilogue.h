// The epilogue of every plugin and kernel. It finishes eight neighbouring outputs of one row at a time.
#pragma once

#include <tilewright/tilewright.h>

#include <cstdint>

#include "common/activations.h"
#include "common/matrix.h"
#include "common/philox.h"

namespace tw {

// A value that came with the call, or that the kernel reads from device memory.
template <typename T>
struct Scalar {
  T value{};
  const T* address = nullptr;
  [[nodiscard]] TW_HOST_DEVICE T get() const { return address != nullptr ? *address : value; }
};

struct Mask {
  uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  bool one_bit = false;
};

// A validated epilogue and its operands. An absent matrix has no data.
struct Epilogue {
  Matrix y;
  int32_t rows = 0;
  int32_t columns = 0;  // Of y.
  bool gated = false;
  int32_t activation = TW_ACTIVATION_NONE;
  Matrix bias;            // A stride of 0 repeats it along rows or columns.
  int32_t head_size = 1;  // Columns that share a bias.
  float leaky_slope = 0;
  Matrix residual;
  Scalar<float> alpha{1.0F};
  Scalar<float> beta;
  bool has_dropout = false;
  uint32_t drop_threshold = 0;  // Of a 16-bit random lane.
  float keep_scale = 1.0F;
  Scalar<uint64_t> seed;
  Scalar<uint64_t> offset;
  Mask mask;
};

// The outputs that one call of the stages works on.
struct Place {
  int row;
  int column;  // A multiple of 8.
  int count;   // Below 8 at the end of a row.
};

struct AddBias {
  TW_HOST_DEVICE void operator()(const Epilogue& e, Place at, Octet& v) const {
    if (e.bias.data == nullptr) return;
    const auto of_head = [&](int i) {
      return load_float(e.bias.data, (at.column + i) / e.head_size * e.bias.column_stride, e.bias.type);
    };
    const Octet bias =
        e.head_size > 1 ? gather_octet(at.count, of_head) : load_octet(e.bias, at.row, at.column, at.count);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] += bias.at[i];
  }
};

struct Activate {
  TW_HOST_DEVICE void operator()(const Epilogue& e, Octet& v) const {
    if (e.activation == TW_ACTIVATION_NONE) return;
    visit_activation(e.activation, e.leaky_slope, [&](auto function) {
      TW_UNROLL
      for (float& value : v.at) value = function(value);
    });
  }
};

struct Drop {
  // Returns the keep bits.
  TW_HOST_DEVICE uint32_t operator()(const Epilogue& e, Place at, Octet& v) const {
    if (!e.has_dropout) return 0xFF;
    const uint64_t index = static_cast<uint64_t>(at.row) * e.columns + at.column;
    const uint32_t keep = keep_bits(e.seed.get(), e.offset.get(), index, e.drop_threshold);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] = ((keep >> i) & 1) != 0 ? v.at[i] * e.keep_scale : 0.0F;
    return keep;
  }
};

struct WriteMask {
  TW_HOST_DEVICE void operator()(const Mask& mask, Place at, uint32_t keep) const {
    if (mask.data == nullptr) return;
    uint8_t* row = mask.data + at.row * mask.row_stride;
    if (mask.one_bit) {
      row[at.column / kOctet * mask.column_stride] = static_cast<uint8_t>(keep & ((1U << at.count) - 1));
      return;
    }
    TW_NO_UNROLL
    for (int i = 0; i < at.count; ++i) row[(at.column + i) * mask.column_stride] = (keep >> i) & 1;
  }
};

struct Blend {
  TW_HOST_DEVICE void operator()(const Epilogue& e, Place at, Octet& v) const {
    const float alpha = e.alpha.get();
    TW_UNROLL
    for (float& value : v.at) value *= alpha;
    const float beta = e.beta.get();
    if (beta != 0.0F) add(beta, e.y, at, v);
    if (e.residual.data != nullptr) add(1.0F, e.residual, at, v);
  }

  TW_HOST_DEVICE static void add(float factor, const Matrix& matrix, Place at, Octet& v) {
    const Octet addend = load_octet(matrix, at.row, at.column, at.count);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] += factor * addend.at[i];
  }
};

// Finishes the outputs from `column` on, if they lie inside y. `products(j)` gives eight sums from the packed row j
// on, counted from the first row that these outputs need; a gated weight's rows alternate between gate and up.
template <typename Products>
TW_HOST_DEVICE void finish_octet(const Epilogue& e, int row, int column, const Products& products) {
  if (row >= e.rows || column >= e.columns) return;
  const Place at{row, column, min_of(kOctet, e.columns - column)};
  Octet v = products(0);
  Octet up{};
  if (e.gated) {
    const Octet halves[2] = {v, products(kOctet)};
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      v.at[i] = halves[i / 4].at[i % 4 * 2];
      up.at[i] = halves[i / 4].at[i % 4 * 2 + 1];
    }
    AddBias{}(e, Place{row, e.columns + column, at.count}, up);
  }
  AddBias{}(e, at, v);
  Activate{}(e, v);
  if (e.gated) {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] *= up.at[i];
  }
  WriteMask{}(e.mask, at, Drop{}(e, at, v));
  Blend{}(e, at, v);
  store_octet(e.y, row, column, at.count, v);
}

}  // namespace tw
