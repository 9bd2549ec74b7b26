// The epilogue of every plugin and kernel. It works down the rows of eight neighbouring columns.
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

// The columns that the stages work on. Each stage reads what all rows share once, when it is made.
struct Columns {
  int first;
  int count;  // Below 8 at the end of a row.
};

class AddBias {
 public:
  AddBias() = default;
  TW_HOST_DEVICE AddBias(const Epilogue& e, Columns at) {
    if (e.bias.data == nullptr || e.bias.row_stride != 0) return;
    const auto of_head = [&](int i) {
      return load_float(e.bias.data, (at.first + i) / e.head_size * e.bias.column_stride, e.bias.type);
    };
    bias_ = e.head_size > 1 ? gather_octet(at.count, of_head) : load_octet(e.bias, 0, at.first, at.count);
  }

  TW_HOST_DEVICE void operator()(const Epilogue& e, int row, Octet& v) const {
    if (e.bias.row_stride != 0) {
      const float of_row = load_float(e.bias.data, row * e.bias.row_stride, e.bias.type);
      TW_UNROLL
      for (float& value : v.at) value += of_row;
    }
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] += bias_.at[i];
  }

 private:
  Octet bias_{};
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

class Drop {
 public:
  TW_HOST_DEVICE explicit Drop(const Epilogue& e) : seed_(e.seed.get()), offset_(e.offset.get()) {}

  // Returns the keep bits.
  TW_HOST_DEVICE uint32_t operator()(const Epilogue& e, int row, Columns at, Octet& v) const {
    if (!e.has_dropout) return 0xFF;
    const uint32_t keep =
        keep_bits(seed_, offset_, static_cast<uint64_t>(row) * e.columns + at.first, e.drop_threshold);
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] = ((keep >> i) & 1) != 0 ? v.at[i] * e.keep_scale : 0.0F;
    return keep;
  }

 private:
  uint64_t seed_;
  uint64_t offset_;
};

struct WriteMask {
  TW_HOST_DEVICE void operator()(const Mask& mask, int row, Columns at, uint32_t keep) const {
    if (mask.data == nullptr) return;
    uint8_t* bytes = mask.data + row * mask.row_stride;
    if (mask.one_bit) {
      bytes[at.first / kOctet * mask.column_stride] = static_cast<uint8_t>(keep & ((1U << at.count) - 1));
      return;
    }
    TW_NO_UNROLL
    for (int i = 0; i < at.count; ++i) bytes[(at.first + i) * mask.column_stride] = (keep >> i) & 1;
  }
};

class Blend {
 public:
  TW_HOST_DEVICE Blend(const Epilogue& e, Columns at)
      : alpha_(e.alpha.get()),
        beta_(e.beta.get()),
        fetches_(e.residual.vectorizable && e.residual.type != FloatType::kF32 && at.count == kOctet) {}

  // Starts to load a row's residual, if it is the usual kind, so that the wait can be spent on the row before.
  [[nodiscard]] TW_HOST_DEVICE Words4 fetch(const Epilogue& e, int row, Columns at) const {
    if (!fetches_) return {};
    return load_words(static_cast<const uint16_t*>(e.residual.data) + row * e.residual.row_stride + at.first);
  }

  TW_HOST_DEVICE void operator()(const Epilogue& e, int row, Columns at, const Words4& fetched, Octet& v) const {
    TW_UNROLL
    for (float& value : v.at) value *= alpha_;
    if (beta_ != 0.0F) add(beta_, load_octet(e.y, row, at.first, at.count), v);
    if (fetches_) {
      add(1.0F, unpack_octet(fetched, e.residual.type), v);
    } else if (e.residual.data != nullptr) {
      add(1.0F, load_octet(e.residual, row, at.first, at.count), v);
    }
  }

 private:
  TW_HOST_DEVICE static void add(float factor, const Octet& addend, Octet& v) {
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) v.at[i] += factor * addend.at[i];
  }

  float alpha_;
  float beta_;
  bool fetches_;
};

struct RowRange {
  int first;
  int end;
  int step = 1;
};

// Finishes eight columns from `column` on, a multiple of 8, in those of `rows` that lie inside y. `products(row, j)`
// gives eight sums from the packed weight row j on, counted from the first that these columns need; a gated weight's
// rows alternate between gate and up.
template <typename Products>
TW_HOST_DEVICE void finish_columns(const Epilogue& e, RowRange rows, int column, const Products& products) {
  const int end = min_of(rows.end, e.rows);
  if (rows.first >= end || column >= e.columns) return;
  const Columns at{column, min_of(kOctet, e.columns - column)};
  const Blend blend(e, at);
  Words4 next = blend.fetch(e, rows.first, at);
  const Drop drop(e);
  const AddBias add_bias(e, at);
  const AddBias add_up_bias = e.gated ? AddBias(e, {e.columns + column, at.count}) : AddBias();

  TW_NO_UNROLL
  for (int row = rows.first; row < end; row += rows.step) {
    const Words4 fetched = next;
    if (row + rows.step < end) next = blend.fetch(e, row + rows.step, at);
    Octet v = products(row, 0);
    Octet up{};
    if (e.gated) {
      const Octet halves[2] = {v, products(row, kOctet)};
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        v.at[i] = halves[i / 4].at[i % 4 * 2];
        up.at[i] = halves[i / 4].at[i % 4 * 2 + 1];
      }
      add_up_bias(e, row, up);
    }
    add_bias(e, row, v);
    Activate{}(e, v);
    if (e.gated) {
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) v.at[i] *= up.at[i];
    }
    WriteMask{}(e.mask, row, at, drop(e, row, at, v));
    blend(e, row, at, fetched, v);
    store_octet(e.y, row, column, at.count, v);
  }
}

}  // namespace tw
