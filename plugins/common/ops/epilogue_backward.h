// The epilogue's backward pass, for eight neighbouring columns of y.
#pragma once

#include "common/ops/finish_columns.h"
#include "common/util/pending_octet.h"

namespace tw {

struct EpilogueBackwardSpec {
  int32_t summed_columns = 0;  // That the bias gradient sums; 0 if it is by row.
};

// It may have no rows or batches, if there is a bias gradient to zero. An absent matrix has no data.
struct EpilogueBackwardCall {
  Epilogue epilogue;  // Its y is that's gradient, and is only read. So is its mask.
  Matrix x;
  Matrix x_gradient;
  Matrix bias_gradient;  // One row, or one for each batch.
  bool bias_by_row = false;
  int32_t batches = 1;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;

  // Before gating.
  [[nodiscard]] TW_HOST_DEVICE int n() const { return epilogue.columns << (epilogue.gated ? 1 : 0); }
  // Whether every row of every matrix is made of aligned octets.
  [[nodiscard]] bool has_whole_octets() const {
    const auto suits = [](const Matrix& matrix) { return matrix.vectorizable || matrix.data == nullptr; };
    return epilogue.columns % kOctet == 0 && suits(epilogue.y) && suits(x) && suits(x_gradient);
  }
  // The batches fall into groups that share a row of the bias gradient.
  [[nodiscard]] TW_HOST_DEVICE int groups() const { return bias_gradient.batch_bytes != 0 ? batches : 1; }
  [[nodiscard]] TW_HOST_DEVICE int group_batches() const { return bias_gradient.batch_bytes != 0 ? 1 : batches; }

  TW_HOST_DEVICE void store_bias_gradient(int group, int index, float sum) const {
    store_float(bias_gradient.of_batch(group).data, index * bias_gradient.column_stride, bias_gradient.type, sum);
  }
};

// Of x's columns, and 0 past their count.
struct Gradients {
  Octet gate{};
  Octet up{};
};

// Bit i tells whether `at.first` + i exists and was kept.
template <bool kWhole>
TW_HOST_DEVICE uint32_t kept_bits(const Epilogue& e, int row, Columns at) {
  const uint32_t existing = (1U << at.count) - 1;
  const Mask& mask = e.mask;
  if (mask.data == nullptr) return e.drop_threshold != 0 ? Dice<kWhole>(e).draw(e, row, at.first) & existing : existing;
  const uint8_t* bytes = mask.data + row * mask.row_stride;
  if (mask.one_bit) return bytes[at.first / kOctet * mask.column_stride] & existing;
  uint32_t bits = 0;
  TW_UNROLL
  for (int i = 0; i < kOctet; ++i)
    bits |= i < at.count && bytes[(at.first + i) * mask.column_stride] != 0 ? 1U << i : 0;
  return bits;
}

// Stores x's gradients, if they are wanted, and returns them. `e` and `biases` are those of the batch. `kWhole`
// promises `has_whole_octets`.
template <bool kWhole = false>
TW_HOST_DEVICE Gradients differentiate(const EpilogueBackwardCall& call, const Epilogue& e, const Biases& biases,
                                       int batch, int row, Columns at) {
  const auto at_column = [&](Matrix matrix, int column) TW_INLINE_LAMBDA {
    matrix.vectorizable = kWhole || matrix.at_octet(row, column).vectorizable;
    return matrix;
  };
  const auto fetch = [&](const Matrix& matrix, int column)
                         TW_INLINE_LAMBDA { return PendingOctet(at_column(matrix, column), row, column, at.count); };
  const int up_column = e.columns + at.first;
  const PendingOctet given = fetch(e.y, at.first);
  const PendingOctet gates = call.x.data != nullptr ? fetch(call.x.of_batch(batch), at.first) : PendingOctet();
  const PendingOctet ups = e.gated ? fetch(call.x.of_batch(batch), up_column) : PendingOctet();
  const uint32_t kept = kept_bits<kWhole>(e, row, at);
  const float factor = e.alpha.get() * e.keep_scale;

  Strip<1> gate{{row}, {gates.get()}};
  Strip<1> up{{row}, {ups.get()}};
  biases.gate(e, gate);
  if (e.gated) biases.up(e, up);
  const Octet outer = given.get();
  Gradients gradients;
  visit_activation(e.activation, e.activation_parameter, [&](auto function) TW_INLINE_LAMBDA {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const float scaled = outer.at[i] * factor;
      const float inner = scaled * function.derivative(gate.values[0].at[i]);
      const bool counts = (kept >> i & 1) != 0;
      gradients.gate.at[i] = counts ? inner * (e.gated ? up.values[0].at[i] : 1.0F) : 0.0F;
      if (e.gated) gradients.up.at[i] = counts ? scaled * function(gate.values[0].at[i]) : 0.0F;
    }
  });

  if (call.x_gradient.data == nullptr) return gradients;
  const Matrix out = call.x_gradient.of_batch(batch);
  store_octet(at_column(out, at.first), row, at.first, at.count, gradients.gate);
  if (e.gated) store_octet(at_column(out, up_column), row, up_column, at.count, gradients.up);
  return gradients;
}

// The same for every `step`th octet of a row from `first` on. Returns the sum of them all.
template <typename Sum>
TW_HOST_DEVICE Sum differentiate_row(const EpilogueBackwardCall& call, int batch, int row, int first, int step) {
  const Epilogue e = call.epilogue.of_batch(batch);
  Sum sum = 0;
  for (int column = first * kOctet; column < e.columns; column += step * kOctet) {
    const Columns at{column, min_of(kOctet, e.columns - column)};
    const Gradients gradients = differentiate(call, e, Biases(e, at), batch, row, at);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) sum += gradients.gate.at[i] + gradients.up.at[i];
  }
  return sum;
}

}  // namespace tw
