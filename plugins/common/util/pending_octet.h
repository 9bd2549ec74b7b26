// Eight neighbours on their way from memory. A GPU waits for them only in `get`, so several can be in flight.
#pragma once

#include "common/util/matrix.h"

namespace tw {

class PendingOctet {
 public:
  PendingOctet() = default;
  TW_HOST_DEVICE PendingOctet(const Matrix& matrix, int64_t row, int column, int count) {
    if (!matrix.vectorizable || count < kOctet) {
      words_ = bits_as<Words8>(load_octet(matrix, row, column, count));
      return;
    }
    type_ = matrix.type;
    const auto* first =
        static_cast<const uint8_t*>(matrix.data) + (row * matrix.row_stride + column) * size_of_float(type_);
    words_.at[0] = load_words(first);
    if (type_ == ValueType::kF32) words_.at[1] = load_words(first + sizeof(Words4));
  }

  [[nodiscard]] TW_HOST_DEVICE Octet get() const {
    return type_ == ValueType::kF32 ? bits_as<Octet>(words_) : unpack_octet(words_.at[0], type_);
  }

 private:
  struct Words8 {
    Words4 at[2];
  };

  Words8 words_{};
  ValueType type_ = ValueType::kF32;
};

// The same for the element at an offset.
class PendingFloat {
 public:
  PendingFloat() = default;  // Of 0.
  TW_HOST_DEVICE PendingFloat(const Matrix& matrix, int64_t offset) : type_(matrix.type) {
    if (type_ == ValueType::kF32) {
      wide_ = static_cast<const float*>(matrix.data)[offset];
    } else {
      narrow_ = static_cast<const uint16_t*>(matrix.data)[offset];
    }
  }

  [[nodiscard]] TW_HOST_DEVICE float get() const {
    const float of_f16 = from_f16(static_cast<uint16_t>(narrow_));  // Apart, so that the choice needs no branch.
    const float of_16_bits = type_ == ValueType::kF16 ? of_f16 : from_bf16(static_cast<uint16_t>(narrow_));
    return type_ == ValueType::kF32 ? wide_ : of_16_bits;
  }

 private:
  ValueType type_ = ValueType::kF32;
  float wide_ = 0;
  uint32_t narrow_ = 0;
};

}  // namespace tw
