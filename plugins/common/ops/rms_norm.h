// RMSNorm and its variants: the call, and the arithmetic that every plugin shares.
#pragma once

#include "common/ops/activations.h"
#include "common/ops/row_norm.h"
#include "common/util/divisor.h"
#include "common/util/pending_octet.h"

namespace tw {

struct RmsNormSpec {};

// What few norms have. An absent matrix has no data.
struct NormExtras {
  Matrix bias;
  Matrix gate;
  Matrix late_residual;  // Added after the norm.
  float scale = 1;
  bool subtracts_mean = false;
  bool sigmoid_gate = false;

  [[nodiscard]] TW_HOST_DEVICE bool any() const {
    return bias.data != nullptr || gate.data != nullptr || late_residual.data != nullptr || scale != 1 ||
           subtracts_mean;
  }
};

// An octet's operands besides its values.
struct NormOperands {
  PendingOctet weight;
  PendingOctet bias;
  PendingOctet gate;
  PendingOctet late_residual;
};

struct RowMoments {
  float mean = 0;
  float factor = 0;
};

// Of at least one row. An absent matrix has no data.
struct RmsNormCall {
  Matrix x;
  Matrix y;
  Matrix weight;
  Matrix residual;
  Matrix sum;
  int32_t batches = 1;
  Divisor rows;
  int32_t columns = 0;
  float epsilon = 0;
  float weight_offset = -0.0F;  // Adding this default changes no bit.
  NormExtras extras;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE RmsNormCall of_batch(int batch) const {
    RmsNormCall own = *this;
    own.x = x.of_batch(batch);
    own.y = y.of_batch(batch);
    own.residual = residual.of_batch(batch);
    own.sum = sum.of_batch(batch);
    own.extras.gate = extras.gate.of_batch(batch);
    own.extras.late_residual = extras.late_residual.of_batch(batch);
    return own;
  }

  // `kWhole` promises that rows end with a whole octet.
  template <bool kWhole>
  [[nodiscard]] TW_HOST_DEVICE int count(int column) const {
    return kWhole ? kOctet : min_of(kOctet, columns - column);
  }

  template <bool kWhole = false>
  [[nodiscard]] TW_HOST_DEVICE Octet values(int row, int column) const {
    const PendingOctet first(x, row, column, count<kWhole>(column));
    if (residual.data == nullptr && sum.data == nullptr) return first.get();
    const Octet added = residual.data != nullptr ? load_octet(residual, row, column, count<kWhole>(column)) : Octet{};
    Octet v = first.get();
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] += added.at[i];
    return sum.data == nullptr || sum.type == ValueType::kF32 ? v : unpack_octet(pack_octet(v, sum.type), sum.type);
  }

  template <bool kWhole>
  [[nodiscard]] TW_HOST_DEVICE PendingOctet fetch(const Matrix& matrix, int row, int column) const {
    return matrix.data != nullptr ? PendingOctet(matrix, row, column, count<kWhole>(column)) : PendingOctet();
  }

  // For a whole octet whose loads shall all start early.
  [[nodiscard]] TW_HOST_DEVICE NormOperands operands(int row, int column) const {
    return {fetch<true>(weight, 0, column), fetch<true>(extras.bias, 0, column), fetch<true>(extras.gate, row, column),
            fetch<true>(extras.late_residual, row, column)};
  }

  // The sum of an octet's squared distances from the mean.
  template <bool kWhole = false>
  [[nodiscard]] TW_HOST_DEVICE float squares(const Octet& v, int column, float mean) const {
    float total = 0;
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const float distance = i < count<kWhole>(column) ? v.at[i] - mean : 0.0F;
      total = multiply_add(distance, distance, total);
    }
    return total;
  }

  [[nodiscard]] TW_HOST_DEVICE float factor(float row_squares) const {
    return inverse_rms(row_squares, columns, epsilon);
  }

  // Only once the whole row has been read, since either output may be an input. Without `kWhole` and its `early`
  // operands, each is read when it is needed. Additions are `multiply_add`s, so that no kernel fuses them differently.
  template <bool kWhole = false>
  TW_HOST_DEVICE void finish(int row, int column, const Octet& v, RowMoments moments,
                             const NormOperands& early = {}) const {
    Octet n = v;
    const auto apply = [&](const PendingOctet& fetched, const Matrix& matrix, int from, const auto& function)
                           TW_INLINE_LAMBDA {
                             const Octet operand = kWhole ? fetched.get() : fetch<false>(matrix, from, column).get();
                             TW_UNROLL
                             for (int i = 0; i < kOctet; ++i) n.at[i] = function(n.at[i], operand.at[i]);
                           };
    apply(early.weight, weight, 0, [&](float value, float gain) {
      return (value - moments.mean) * moments.factor * (weight.data != nullptr ? gain + weight_offset : 1.0F);
    });
    if (extras.bias.data != nullptr)
      apply(early.bias, extras.bias, 0, [](float value, float bias) { return multiply_add(value, 1, bias); });
    if (extras.gate.data != nullptr) {
      apply(early.gate, extras.gate, row, [&](float value, float gate) {
        return value * times_sigmoid(extras.sigmoid_gate ? 1.0F : gate, gate * -kLog2E);
      });
    }
    if (extras.late_residual.data != nullptr || extras.scale != 1) {
      apply(early.late_residual, extras.late_residual, row,
            [&](float value, float added) { return extras.scale * multiply_add(value, 1, added); });
    }
    if (sum.data != nullptr) store_octet(sum, row, column, count<kWhole>(column), v);
    store_octet(y, row, column, count<kWhole>(column), n);
  }
};

TW_HOST_DEVICE float sum_of(const Octet& v) {
  float sum = 0;
  TW_UNROLL
  for (const float value : v.at) sum += value;
  return sum;
}

}  // namespace tw
