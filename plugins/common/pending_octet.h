// Eight neighbours on their way from memory. A GPU waits for them only in `get`, so several can be in flight.
#pragma once

#include "common/matrix.h"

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

}  // namespace tw
