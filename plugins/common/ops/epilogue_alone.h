// The epilogue as an operation of its own: the same stages, on a matrix in memory.
#pragma once

#include "common/ops/finish_columns.h"
#include "common/util/pending_octet.h"

namespace tw {

struct EpilogueSpec {};

// Of at least one row.
struct EpilogueCall {
  Matrix x;
  Epilogue epilogue;
  int32_t batches = 1;
  void* stream = nullptr;
  bool overlap = false;

  // Whether every row of every matrix is made of aligned octets.
  [[nodiscard]] bool has_whole_octets() const {
    const Epilogue& e = epilogue;
    return e.columns % kOctet == 0 && x.vectorizable && e.y.vectorizable &&
           (e.residual.vectorizable || e.residual.data == nullptr);
  }
};

// One batch, as seen from one octet of columns.
struct OctetView {
  Epilogue e;
  Matrix gates;
  Matrix ups;

  // Its column need be no multiple of 8. It serves this row and every eighth after it.
  TW_HOST_DEVICE static OctetView at(Epilogue e, const Matrix& x, int row, int column) {
    e.y = e.y.at_octet(row, column);
    e.residual = e.residual.at_octet(row, column);
    return {e, x.at_octet(row, column), x.at_octet(row, e.gated ? e.columns + column : column)};
  }

  // Tells the compiler what `has_whole_octets` found. It serves all rows.
  TW_HOST_DEVICE static OctetView whole(Epilogue e, Matrix x) {
    e.y.vectorizable = e.residual.vectorizable = x.vectorizable = true;
    return {e, x, x};
  }
};

// All is read before anything is written, so y may be x, and the later rows may repeat the first.
template <int kRows, typename Keeps>
TW_HOST_DEVICE void finish_alone(const OctetView& view, const Biases& biases, const Keeps& keeps,
                                 const int (&rows)[kRows], Columns at) {
  const Epilogue& e = view.e;
  Blend<false, kRows> blend(e, at);
  PendingOctet gates[kRows];
  PendingOctet ups[kRows];
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    gates[i] = PendingOctet(view.gates, rows[i], at.first, at.count);
    if (e.gated) ups[i] = PendingOctet(view.ups, rows[i], e.columns + at.first, at.count);
    blend.fetch(e, i, rows[i], at);
  }
  Strip<kRows> v{};
  Strip<kRows> up{};
  TW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    up.rows[i] = v.rows[i] = rows[i];
    v.values[i] = gates[i].get();
    up.values[i] = ups[i].get();
  }
  if (e.gated) biases.up(e, up);
  apply_stages(e, at, biases.gate, keeps, blend, up, v);
  store_strip(e.y, at, v);
}

}  // namespace tw
