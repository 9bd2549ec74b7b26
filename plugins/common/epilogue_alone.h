// The epilogue as an operation of its own: the same stages, on a matrix in memory.
#pragma once

#include "common/finish_columns.h"
#include "common/pending_octet.h"

namespace tw {

// Of at least one row.
struct EpilogueCall {
  Matrix x;
  Epilogue epilogue;
  int32_t batches = 1;
  void* stream = nullptr;
  bool overlap = false;
};

// One batch, as seen from some columns of a row and of every eighth after it.
struct OctetView {
  Epilogue e;
  Matrix gates;
  Matrix ups;

  TW_HOST_DEVICE OctetView(const Epilogue& epilogue, const Matrix& x, int row, int column)
      : e(epilogue), gates(x.at_octet(row, column)), ups(x.at_octet(row, e.gated ? e.columns + column : column)) {
    e.y = e.y.at_octet(row, column);
    e.residual = e.residual.at_octet(row, column);
  }

  [[nodiscard]] TW_HOST_DEVICE bool is_aligned() const {
    return e.y.vectorizable && gates.vectorizable && ups.vectorizable &&
           (e.residual.vectorizable || e.residual.data == nullptr);
  }
  // Tells the compiler what `is_aligned` found.
  [[nodiscard]] TW_HOST_DEVICE OctetView assume_aligned() const {
    OctetView own = *this;
    own.e.y.vectorizable = own.e.residual.vectorizable = own.gates.vectorizable = own.ups.vectorizable = true;
    return own;
  }
};

// Finishes `kRows` rows that lie eight apart. All is read before anything is written, so y may be x.
template <int kRows>
TW_HOST_DEVICE void finish_alone(const OctetView& view, int first_row, Columns at) {
  const Epilogue& e = view.e;
  Blend<false, kRows> blend(e, at);
  Strip<kRows> v{};
  PendingOctet gates[kRows];
  PendingOctet ups[kRows];
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    v.rows[i] = first_row + i * kOctet;
    gates[i] = PendingOctet(view.gates, v.rows[i], at.first, at.count);
    if (e.gated) ups[i] = PendingOctet(view.ups, v.rows[i], e.columns + at.first, at.count);
    blend.fetch(e, i, v.rows[i], at);
  }
  const Biases biases(e, at);
  Strip<kRows> up;
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    up.rows[i] = v.rows[i];
    v.values[i] = gates[i].get();
    up.values[i] = ups[i].get();
  }
  if (e.gated) biases.up(e, up);
  const auto keeps = [&](const Epilogue& own, const int (&rows)[kRows], int column) TW_INLINE_LAMBDA {
    const bool aligned = (own.first_element + static_cast<uint64_t>(first_row) * own.columns + column) % kOctet == 0;
    return aligned ? Dice<true>(own)(own, rows, column) : Dice<false>(own)(own, rows, column);
  };
  apply_stages(e, at, biases.gate, keeps, blend, up, v);
  store_strip(e.y, at, v);
}

}  // namespace tw
