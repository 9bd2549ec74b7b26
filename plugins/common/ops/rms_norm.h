// RMSNorm, the rotary embedding and argmax: their calls, and the arithmetic that every plugin shares.
#pragma once

#include <cmath>

#include "common/util/divisor.h"
#include "common/util/indices.h"
#include "common/util/pending_octet.h"

namespace tw {

// Of at least one row, as are the others. An absent matrix has no data.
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

struct RotaryCall {
  Matrix query;  // A row for each token and a batch for each head, as has the key.
  Matrix key;
  Matrix cosines;
  Matrix sines;
  Indices positions;
  int64_t position_count = 0;
  Counter skipped;
  int32_t tokens = 0;
  int32_t query_heads = 0;
  int32_t key_heads = 0;
  Divisor pairs;
  bool interleaved = false;
  void* stream = nullptr;
  bool overlap = false;

  [[nodiscard]] TW_HOST_DEVICE int token_pairs() const { return (query_heads + key_heads) * pairs; }

  // One of those.
  TW_HOST_DEVICE void turn(int token, int index) const {
    const int head = pairs.quotient(index);
    const int pair = index - head * pairs;
    const Matrix x = head < query_heads ? query.of_batch(head) : key.of_batch(head - query_heads);
    const int64_t first = token * x.row_stride + (interleaved ? 2 * pair : pair) * x.column_stride;
    const int64_t second = first + (interleaved ? 1 : int{pairs}) * x.column_stride;
    const int64_t position = positions.at(token);
    const PendingFloat a(x, first);
    const PendingFloat b(x, second);
    if (position >= position_count && index == 0) skipped.increment();
    if (position < 0 || position >= position_count) return;
    const PendingFloat cosine(cosines, position * cosines.row_stride + pair * cosines.column_stride);
    const PendingFloat sine(sines, position * sines.row_stride + pair * sines.column_stride);
    const float turned[2] = {multiply_add(a.get(), cosine.get(), -b.get() * sine.get()),
                             multiply_add(b.get(), cosine.get(), a.get() * sine.get())};
    store_float(x.data, first, x.type, turned[0]);
    store_float(x.data, second, x.type, turned[1]);
  }
};

struct ArgmaxCall {
  Matrix x;
  Indices indices;  // Written.
  int32_t rows = 0;
  int32_t columns = 0;
  void* stream = nullptr;
  bool overlap = false;

  // The best of `best` and of an octet's candidates. A candidate is a value's rank above its column's complement.
  [[nodiscard]] TW_HOST_DEVICE uint64_t best_of(uint64_t best, const Octet& values, int column) const {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      const uint64_t own = uint64_t{rank(values.at[i])} << 32 | static_cast<uint32_t>(~(column + i));
      best = column + i < columns && own > best ? own : best;
    }
    return best;
  }

  TW_HOST_DEVICE void store(int row, uint64_t best) const {
    const auto column = static_cast<int32_t>(~best);
    if (indices.wide) {
      static_cast<int64_t*>(const_cast<void*>(indices.data))[row * indices.stride] = column;
    } else {
      static_cast<int32_t*>(const_cast<void*>(indices.data))[row * indices.stride] = column;
    }
  }

 private:
  TW_HOST_DEVICE static uint32_t rank(float value) {
    const auto bits = bits_as<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000) return ~0U;
    return bits == magnitude ? 0x80000000 + magnitude : 0x80000000 - magnitude;
  }
};

}  // namespace tw
