// The elementwise gate: its call, and the arithmetic that every plugin shares.
#pragma once

#include "common/ops/activations.h"
#include "common/util/pending_octet.h"

namespace tw {

// An activation that has no parameter.
TW_HOST_DEVICE Octet activated(int activation, Octet v) {
  visit_activation(activation, 0, [&](auto function) TW_INLINE_LAMBDA {
    TW_UNROLL
    for (float& value : v.at) value = function(value);
  });
  return v;
}

struct GateSpec {};

// Of at least one row.
struct GateCall {
  Matrix x;
  Matrix gate;
  Matrix y;
  Matrix residual;  // If it has data.
  int32_t batches = 1;
  int32_t rows = 0;
  int32_t columns = 0;
  int32_t activation = TW_ACTIVATION_NONE;
  void* stream = nullptr;
  bool overlap = false;

  // `line` counts the rows of all batches.
  TW_HOST_DEVICE void finish(int line, int column) const {
    const int batch = line / rows;
    const int row = line % rows;
    const int count = min_of(kOctet, columns - column);
    const PendingOctet values(x.of_batch(batch), row, column, count);
    const PendingOctet added =
        residual.data != nullptr ? PendingOctet(residual.of_batch(batch), row, column, count) : PendingOctet();
    const Octet openings = activated(activation, load_octet(gate.of_batch(batch), row, column, count));
    const Octet addends = added.get();
    Octet v = values.get();
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] = multiply_add(v.at[i], openings.at[i], addends.at[i]);
    store_octet(y.of_batch(batch), row, column, count, v);
  }
};

}  // namespace tw
