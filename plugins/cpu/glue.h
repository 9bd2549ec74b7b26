// RMSNorm, the rotary embedding and argmax. A task takes one row.
#pragma once

#include "common/ops/rms_norm.h"
#include "common/util/thread_pool.h"

namespace tw::cpu {

inline void run_rms_norm(const RmsNormCall& whole, ThreadPool& pool) {
  pool.for_each(int64_t{whole.batches} * whole.rows, [&](int64_t index) {
    const RmsNormCall call = whole.of_batch(static_cast<int>(index / whole.rows));
    const auto row = static_cast<int>(index % call.rows);
    double squares = 0;
    for (int column = 0; column < call.columns; column += kOctet) squares += sum_of_squares(call.values(row, column));
    const float factor = call.factor(static_cast<float>(squares));
    for (int column = 0; column < call.columns; column += kOctet)
      call.finish(row, column, call.values(row, column), call.weights(column), factor);
  });
}

inline void run_rotary(const RotaryCall& call, ThreadPool& pool) {
  pool.for_each(call.tokens, [&](int64_t token) {
    for (int index = 0; index < call.token_pairs(); ++index) call.turn(static_cast<int>(token), index);
  });
}

inline void run_argmax(const ArgmaxCall& call, ThreadPool& pool) {
  pool.for_each(call.rows, [&](int64_t row) {
    uint64_t best = 0;
    for (int column = 0; column < call.columns; column += kOctet)
      best = call.best_of(best, load_octet(call.x, row, column, min_of(kOctet, call.columns - column)), column);
    call.store(static_cast<int>(row), best);
  });
}

}  // namespace tw::cpu
