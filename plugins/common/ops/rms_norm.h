// RMSNorm: its call, and the arithmetic that every plugin shares.
#pragma once

#include <cmath>

#include "common/util/divisor.h"
#include "common/util/pending_octet.h"

namespace tw {

struct RmsNormSpec {};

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
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE RmsNormCall of_batch(int batch) const {
    RmsNormCall own = *this;
    own.x = x.of_batch(batch);
    own.y = y.of_batch(batch);
    own.residual = residual.of_batch(batch);
    own.sum = sum.of_batch(batch);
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

  template <bool kWhole = false>
  [[nodiscard]] TW_HOST_DEVICE PendingOctet weights(int column) const {
    return weight.data != nullptr ? PendingOctet(weight, 0, column, count<kWhole>(column)) : PendingOctet();
  }

  [[nodiscard]] TW_HOST_DEVICE float factor(float squares) const {
    return 1 / sqrtf(squares / static_cast<float>(columns) + epsilon);
  }

  // Only once the whole row has been read, since either output may be an input.
  template <bool kWhole = false>
  TW_HOST_DEVICE void finish(int row, int column, Octet v, const PendingOctet& own_weights, float row_factor) const {
    const Octet gains = own_weights.get();
    if (sum.data != nullptr) store_octet(sum, row, column, count<kWhole>(column), v);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] = v.at[i] * row_factor * (weight.data != nullptr ? gains.at[i] : 1.0F);
    store_octet(y, row, column, count<kWhole>(column), v);
  }
};

TW_HOST_DEVICE float sum_of_squares(const Octet& v) {
  float sum = 0;
  TW_UNROLL
  for (const float value : v.at) sum = multiply_add(value, value, sum);
  return sum;
}

}  // namespace tw
