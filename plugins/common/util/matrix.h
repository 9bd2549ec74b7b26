// A strided matrix of any float type, or a batch of them, read and written eight columns at a time.
#pragma once

#include <cstdint>

#include "common/util/value_types.h"

namespace tw {

inline constexpr int kMaxDims = 8;  // Of a tensor.

struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;  // In elements.
  int64_t column_stride = 0;
  ValueType type = ValueType::kF32;
  bool vectorizable = false;  // Rows are contiguous and start at multiples of 16 bytes.
  int64_t batch_bytes = 0;    // From one matrix of a batch to the next; 0 if one serves them all.

  [[nodiscard]] TW_HOST_DEVICE Matrix of_batch(int batch) const {
    Matrix own = *this;
    own.data = static_cast<uint8_t*>(data) + batch * batch_bytes;  // NOLINT(*NullPointerArithm): absent ones add 0.
    return own;
  }

  [[nodiscard]] TW_HOST_DEVICE uintptr_t address(int64_t row, int column) const {
    return reinterpret_cast<uintptr_t>(data) + (row * row_stride + column * column_stride) * size_of(type);
  }

  [[nodiscard]] TW_HOST_DEVICE const void* pointer(int64_t row, int column) const {
    return static_cast<const uint8_t*>(data) + (row * row_stride + column * column_stride) * size_of(type);
  }

  // For the octets at one column, which need be no multiple of 8, in this row and every eighth.
  [[nodiscard]] TW_HOST_DEVICE Matrix at_octet(int64_t row, int column) const {
    Matrix own = *this;
    own.vectorizable = column_stride == 1 && address(row, column) % 16 == 0;
    return own;
  }
};

inline constexpr int kOctet = 8;

// Eight neighbours in a row: 16 bytes of a 16-bit type.
struct Octet {
  float at[kOctet];
};

struct alignas(16) Words4 {
  uint32_t at[4];
};

TW_HOST_DEVICE Words4 load_words(const void* address) {
#ifdef __CUDA_ARCH__
  const uint4 words = *static_cast<const uint4*>(address);  // A copy of the bytes themselves would load them singly.
  return {{words.x, words.y, words.z, words.w}};
#else
  Words4 words;
  memcpy(&words, address, sizeof words);
  return words;
#endif
}

TW_HOST_DEVICE void store_words(void* address, const Words4& words) {
#ifdef __CUDA_ARCH__
  *static_cast<uint4*>(address) = bits_as<uint4>(words);
#else
  memcpy(address, &words, sizeof words);
#endif
}

template <ValueType kType>
TW_HOST_DEVICE Words4 pack_octet(const Octet& values) {
  Words4 words;
  TW_UNROLL
  for (int i = 0; i < kOctet; i += 2) words.at[i / 2] = pack_pair<kType>(values.at[i], values.at[i + 1]);
  return words;
}

template <ValueType kType>
TW_HOST_DEVICE Octet unpack_octet(const Words4& words) {
  Octet values;
  TW_UNROLL
  for (int i = 0; i < kOctet; ++i) values.at[i] = from_16_bits(words.at[i / 2] >> (i % 2 * 16), kType);
  return values;
}

TW_HOST_DEVICE Octet unpack_octet(const Words4& words, ValueType type) {
  return type == ValueType::kF16 ? unpack_octet<ValueType::kF16>(words) : unpack_octet<ValueType::kBf16>(words);
}

TW_HOST_DEVICE Words4 pack_octet(const Octet& values, ValueType type) {
  return type == ValueType::kF16 ? pack_octet<ValueType::kF16>(values) : pack_octet<ValueType::kBf16>(values);
}

// Moves every value down one place. A loop over single elements that shifts can stay rolled, where one that indexes
// would push the registers into local memory.
TW_HOST_DEVICE void shift_in(Octet& values, float last) {
  TW_UNROLL
  for (int i = 0; i + 1 < kOctet; ++i) values.at[i] = values.at[i + 1];
  values.at[kOctet - 1] = last;
}

// Gathers `element(i)` for i below `count`, and zeros after.
template <typename Element>
TW_HOST_DEVICE Octet gather_octet(int count, const Element& element) {
  Octet values{};
  TW_NO_UNROLL
  for (int i = 0; i < kOctet; ++i) shift_in(values, i < count ? element(i) : 0.0F);
  return values;
}

// Here and in the next, `column` is a multiple of 8 unless the matrix is `at_octet`.
TW_HOST_DEVICE Octet load_octet(const Matrix& matrix, int64_t row, int column, int count) {
  const int64_t start = row * matrix.row_stride;
  if (!matrix.vectorizable || count < kOctet) {
    return gather_octet(count, [&](int i) {
      return load_float(matrix.data, start + (column + i) * matrix.column_stride, matrix.type);
    });
  }
  if (matrix.type == ValueType::kF32) {
    const float* first = static_cast<const float*>(matrix.data) + start + column;
    const Words4 halves[2] = {load_words(first), load_words(first + 4)};
    return bits_as<Octet>(halves);
  }
  return unpack_octet(load_words(static_cast<const uint16_t*>(matrix.data) + start + column), matrix.type);
}

TW_HOST_DEVICE void store_octet(const Matrix& matrix, int64_t row, int column, int count, Octet values) {
  const int64_t start = row * matrix.row_stride;
  if (!matrix.vectorizable || count < kOctet) {
    TW_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      store_float(matrix.data, start + (column + i) * matrix.column_stride, matrix.type, values.at[0]);
      shift_in(values, 0.0F);
    }
  } else if (matrix.type == ValueType::kF32) {
    struct Halves {
      Words4 at[2];
    };
    const auto halves = bits_as<Halves>(values);
    float* first = static_cast<float*>(matrix.data) + start + column;
#ifdef __CUDA_ARCH__
    // The compiler would merge plain stores with the other branches', and cut them into words to do so.
    TW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Words4& half = halves.at[i];
      asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(first + 4 * i), "r"(half.at[0]), "r"(half.at[1]), "r"(half.at[2]), "r"(half.at[3])
                   : "memory");
    }
#else
    memcpy(first, &halves, sizeof halves);
#endif
  } else {
    store_words(static_cast<uint16_t*>(matrix.data) + start + column, pack_octet(values, matrix.type));
  }
}

}  // namespace tw
