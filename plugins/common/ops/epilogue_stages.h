// The epilogue's stages, a functor each. They work on eight neighbouring columns.
#pragma once

#include "common/ops/activations.h"
#include "common/ops/epilogue.h"
#include "common/util/philox.h"

namespace tw {

struct Columns {
  int first;
  int count;  // Below 8 at the end of a row.
};

// What the stages work on at once. Each stage branches once for all its rows, and reads what every row shares once,
// when it is made.
template <int kRows>
struct Strip {
  int rows[kRows];
  Octet values[kRows];

  // Replaces each value by `function(value, its row in the strip, its column)`.
  template <typename Function>
  TW_HOST_DEVICE void transform(const Function& function) {
    TW_UNROLL
    for (int i = 0; i < kRows * kOctet; ++i) {
      float& value = values[i / kOctet].at[i % kOctet];
      value = function(value, i / kOctet, i % kOctet);
    }
  }
};

class AddBias {
 public:
  AddBias() = default;
  TW_HOST_DEVICE AddBias(const Epilogue& e, Columns at) {
    if (e.bias.data == nullptr || e.bias.row_stride != 0) return;
    const auto of_head = [&](int i) {
      return load_float(e.bias.data, (at.first + i) / e.head_size * e.bias.column_stride, e.bias.type);
    };
    bias_ = e.head_size > 1 ? gather_octet(at.count, of_head)
                            : load_octet(e.bias.at_octet(0, at.first), 0, at.first, at.count);
  }

  template <int kRows>
  TW_HOST_DEVICE void operator()(const Epilogue& e, Strip<kRows>& v) const {
    v.transform([&](float value, int /*row*/, int column) { return value + bias_.at[column]; });
    if (e.bias.row_stride == 0) return;
    v.transform([&](float value, int row, int /*column*/) {
      return value + load_float(e.bias.data, v.rows[row] * e.bias.row_stride, e.bias.type);
    });
  }

 private:
  Octet bias_{};
};

// The common activations. `v` is a Strip, or anything else with its `transform`.
struct Activate {
  template <typename Values>
  TW_HOST_DEVICE void operator()(const Epilogue& e, Values& v) const {
    if (e.activation == TW_ACTIVATION_NONE) return;
    visit_common_activation(e.activation, e.activation_parameter, [&](auto function) TW_INLINE_LAMBDA {
      v.transform([&](float value, int /*row*/, int /*column*/) { return function(value); });
    });
  }
};

// The others, in a rolled loop that keeps every kernel small.
struct ActivateRare {
  template <int kRows>
  TW_HOST_DEVICE void operator()(const Epilogue& e, Strip<kRows>& v) const {
    if (is_common_activation(e.activation)) return;
    TW_NO_UNROLL
    for (int i = 0; i < kOctet; ++i) {
      TW_UNROLL
      for (Octet& row : v.values) {
        float value = row.at[0];
        visit_rare_activation(e.activation, e.activation_parameter,
                              [&](auto function) TW_INLINE_LAMBDA { value = function(value); });
        shift_in(row, value);
      }
    }
  }
};

// Draws dropout's decisions. `kAligned` promises that each index is a multiple of 8.
template <bool kAligned>
class Dice {
 public:
  TW_HOST_DEVICE explicit Dice(const Epilogue& e) : seed_(e.seed.get()), offset_(e.offset.get()) {}

  // Bit i tells whether `column` + i is kept.
  [[nodiscard]] TW_HOST_DEVICE uint32_t draw(const Epilogue& e, int row, int column) const {
    const uint64_t index = index_of(e, row, column);
    return keep_bits(seed_, offset_, kAligned ? index / kOctet * kOctet : index, e.drop_threshold);
  }

  // Zeroes what is dropped, and returns a byte of those bits for each row. Aligned values do not wait for the bits, so
  // a kernel that writes no mask never makes them.
  template <int kRows>
  TW_HOST_DEVICE uint32_t operator()(const Epilogue& e, int column, Strip<kRows>& v) const {
    uint32_t bits = 0;
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Words4 block = kAligned ? philox(seed_, index_of(e, v.rows[row], column) / kOctet, offset_) : Words4{};
      uint32_t own = kAligned ? 0 : draw(e, v.rows[row], column);
      TW_UNROLL
      for (int i = 0; i < kOctet; ++i) {
        const bool kept = kAligned ? is_kept(block, i, e.drop_threshold) : (own & 1U << i) != 0;
        v.values[row].at[i] = kept ? v.values[row].at[i] : 0.0F;
        if (kAligned && kept) own |= 1U << i;
      }
      bits |= own << (row * kOctet);
    }
    return bits;
  }

 private:
  TW_HOST_DEVICE static uint64_t index_of(const Epilogue& e, int row, int column) {
    return e.first_element + static_cast<uint64_t>(row) * e.columns + column;
  }

  uint64_t seed_;
  uint64_t offset_;
};

// Only zeroes: `Blend` scales what is kept.
class Drop {
 public:
  template <int kRows, typename Keeps>
  TW_HOST_DEVICE void operator()(const Epilogue& e, Columns at, const Keeps& keeps, Strip<kRows>& v) const {
    static_assert(kRows <= 4);
    const uint32_t bits = e.drop_threshold != 0 ? keeps(e, at.first, v) : ~0U;
    if (e.mask.data == nullptr) return;
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) write_mask(e.mask, v.rows[row], at, bits >> (row * kOctet));
  }

 private:
  TW_HOST_DEVICE static void write_mask(const Mask& mask, int row, Columns at, uint32_t keep) {
    uint8_t* bytes = mask.data + row * mask.row_stride;
    if (mask.one_bit) {
      bytes[at.first / kOctet * mask.column_stride] = static_cast<uint8_t>(keep & ((1U << at.count) - 1));
      return;
    }
    if (mask.has_word(row, at.first, at.count)) {
      // Each product spreads four bits over four bytes.
      const auto spread = [](uint32_t four) { return uint64_t{(four & 15) * 0x204081 & 0x1010101}; };
      *reinterpret_cast<uint64_t*>(bytes + at.first) = spread(keep) | spread(keep >> 4) << 32;
      return;
    }
    TW_NO_UNROLL
    for (int i = 0; i < at.count; ++i) bytes[(at.first + i) * mask.column_stride] = (keep >> i) & 1;
  }
};

template <bool kRegular, int kRows>
class Blend {
 public:
  TW_HOST_DEVICE Blend(const Epilogue& e, Columns at)
      : alpha_(e.output_factor()), beta_(e.beta.get()), fetches_(e.has_word_residual() && at.count == kOctet) {}

  // Starts to load a row's residual, if it is the usual kind, so that the wait can be spent on other work.
  TW_HOST_DEVICE void fetch(const Epilogue& e, int index, int row, Columns at) {
    if (!fetches_) return;
    fetched_[index] =
        load_words(static_cast<const uint16_t*>(e.residual.data) + row * e.residual.row_stride + at.first);
  }

  TW_HOST_DEVICE void operator()(const Epilogue& e, Columns at, Strip<kRows>& v) const {
    if (kRegular || fetches_) {
      add_words(e.residual.type, v);
    } else {
      add(v, [&](int row) {
        return e.residual.data != nullptr ? load_octet(e.residual, v.rows[row], at.first, at.count) : Octet{};
      });
    }
    if (beta_ == 0.0F) return;
    Octet old[kRows];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) old[row] = load_octet(e.y, v.rows[row], at.first, at.count);
    v.transform([&](float value, int row, int column) { return multiply_add(beta_, old[row].at[column], value); });
  }

 private:
  template <typename Addend>
  TW_HOST_DEVICE void add(Strip<kRows>& v, const Addend& addend) const {
    Octet addends[kRows];
    TW_UNROLL
    for (int row = 0; row < kRows; ++row) addends[row] = addend(row);
    v.transform([&](float value, int row, int column) { return multiply_add(alpha_, value, addends[row].at[column]); });
  }

  TW_HOST_DEVICE void add_words(ValueType type, Strip<kRows>& v) const {
    if (type == ValueType::kF16) {
      add(v, [&](int row) { return unpack_octet<ValueType::kF16>(fetched_[row]); });
    } else {
      add(v, [&](int row) { return unpack_octet<ValueType::kBf16>(fetched_[row]); });
    }
  }

  float alpha_;
  float beta_;
  bool fetches_;
  Words4 fetched_[kRows] = {};
};

}  // namespace tw
