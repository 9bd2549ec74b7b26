// The epilogue of every plugin and kernel: its stages in order, down the rows of eight neighbouring columns.
#pragma once

#include "common/ops/epilogue_stages.h"

namespace tw {

struct RowRange {
  int first;
  int end;
  int step = 1;
};

// Tells the compiler what a regular epilogue lacks, so that it leaves the other cases' code out.
TW_HOST_DEVICE Epilogue assume_regular(Epilogue e) {
  e.y.vectorizable = true;
  e.bias.row_stride = 0;
  e.beta = {};
  e.mask.data = nullptr;
  return e;
}

// `v` holds the first eight of each row's sixteen sums. Leaves the gates in it, and returns the up values.
template <int kRows, typename Products>
TW_HOST_DEVICE Strip<kRows> split_gates(Strip<kRows>& v, const Products& products) {
  Strip<kRows> up = v;
  TW_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Octet halves[2] = {v.values[row], products(v.rows[row], kOctet)};
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      v.values[row].at[i] = halves[i / 4].at[i % 4 * 2];
      up.values[row].at[i] = halves[i / 4].at[i % 4 * 2 + 1];
    }
  }
  return up;
}

template <int kRows>
TW_HOST_DEVICE void store_strip(const Matrix& y, Columns at, const Strip<kRows>& v) {
  const auto store_as = [&](ValueType type) TW_INLINE_LAMBDA {
    Matrix typed = y;
    typed.type = type;
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row == 0 || v.rows[row] != v.rows[0]) store_octet(typed, v.rows[row], at.first, at.count, v.values[row]);
    }
  };
  if constexpr (kRows == 1) {
    store_as(y.type);
  } else if (y.type == ValueType::kF16) {
    store_as(ValueType::kF16);
  } else if (y.type == ValueType::kBf16) {
    store_as(ValueType::kBf16);
  } else {
    store_as(ValueType::kF32);
  }
}

struct Biases {
  AddBias gate;
  AddBias up;

  TW_HOST_DEVICE Biases(const Epilogue& e, Columns at)
      : gate(e, at), up(e.gated ? AddBias(e, {e.columns + at.first, at.count}) : AddBias()) {}
};

// All that lies between the sums and y. `up` has its bias already.
template <int kRows, typename Keeps, bool kRegular>
TW_HOST_DEVICE void apply_stages(const Epilogue& e, Columns at, const AddBias& add_bias, const Keeps& keeps,
                                 const Blend<kRegular, kRows>& blend, const Strip<kRows>& up, Strip<kRows>& v) {
  add_bias(e, v);
  Activate{}(e, v);
  if constexpr (!kRegular) ActivateRare{}(e, v);
  if (e.gated) v.transform([&](float value, int row, int i) { return value * up.values[row].at[i]; });
  Drop{}(e, at, keeps, v);
  blend(e, at, v);
}

// Finishes eight columns from `column` on, a multiple of 8, in those of `rows` that lie inside y. `products(row, j)`
// gives eight sums from the packed weight row j on, counted from the first that these columns need; a gated weight's
// rows alternate between gate and up. `keeps` answers as `Dice` do. Only a regular epilogue, with the features of
// kRegularPath at most, may take several rows at once.
template <int kRows = 1, typename Products, typename Keeps>
TW_HOST_DEVICE void finish_columns(const Epilogue& given, RowRange rows, int column, const Products& products,
                                   const Keeps& keeps) {
  constexpr bool kRegular = kRows > 1;
  const Epilogue& e = kRegular ? assume_regular(given) : given;
  const int end = min_of(rows.end, e.rows);
  if (rows.first >= end || column >= e.columns) return;
  const Columns at{column, kRegular ? kOctet : min_of(kOctet, e.columns - column)};
  // Past the end a strip repeats its first row.
  const auto row_of = [&](int first, int i) {
    return i > 0 && first + i * rows.step < end ? first + i * rows.step : first;
  };
  Blend<kRegular, kRows> blend(e, at);
  const auto fetch = [&](int first) TW_INLINE_LAMBDA {
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) blend.fetch(e, i, row_of(first, i), at);
  };
  fetch(rows.first);
  const Biases biases(e, at);
  Strip<kRows> up{};

  TW_NO_UNROLL
  for (int first = rows.first; first < end; first += kRows * rows.step) {
    Strip<kRows> v;
    TW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      v.rows[i] = row_of(first, i);
      v.values[i] = products(v.rows[i], 0);
    }
    if (e.gated) {
      up = split_gates(v, products);
      biases.up(e, up);
    }
    apply_stages(e, at, biases.gate, keeps, blend, up, v);
    if (first + kRows * rows.step < end) fetch(first + kRows * rows.step);
    store_strip(e.y, at, v);
  }
}

}  // namespace tw
