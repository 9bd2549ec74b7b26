// The three float types and the two of one byte, and conversions that round to nearest even on host and device alike.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "common/util/portable.h"

namespace tw {

// The type of a tensor's elements. Only a quantized x is INT8 or FP8, which is E4M3. A function with "float" in its
// name takes the first three alone.
enum class ValueType : uint8_t { kF16, kBf16, kF32, kInt8, kFp8 };

// The type in which two operands are multiplied, however they are stored.
enum class ComputeType : uint8_t { kF16, kBf16, kF32, kInt8, kFp8 };

// An operand of this element type is multiplied without a conversion.
// NOLINTNEXTLINE(*EnumCastOutOfRange): both have the same enumerators.
TW_HOST_DEVICE constexpr ValueType element_of(ComputeType type) { return static_cast<ValueType>(type); }
TW_HOST_DEVICE constexpr ComputeType compute_of(ValueType type) { return static_cast<ComputeType>(type); }

// Its values take a byte, and come with scales.
TW_HOST_DEVICE constexpr bool is_quantized(ValueType type) { return type >= ValueType::kInt8; }
TW_HOST_DEVICE constexpr bool is_quantized(ComputeType type) { return is_quantized(element_of(type)); }

inline constexpr float kF16Max = 65504.0F;

TW_HOST_DEVICE constexpr int size_of_float(ValueType type) { return type == ValueType::kF32 ? 4 : 2; }
TW_HOST_DEVICE constexpr int size_of(ValueType type) { return is_quantized(type) ? 1 : size_of_float(type); }

inline const char* name_of(ValueType type) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "int8", "float8_e4m3fn"};
  return kNames[static_cast<int>(type)];
}
inline const char* name_of(ComputeType type) { return name_of(element_of(type)); }

template <typename To, typename From>
TW_HOST_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

TW_HOST_DEVICE float from_bf16(uint16_t bits) { return bits_as<float>(uint32_t{bits} << 16); }

TW_HOST_DEVICE uint16_t to_bf16(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  const auto bits = bits_as<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
#endif
}

TW_HOST_DEVICE float from_f16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  // Subnormals go by way of an integer, so that a thread that flushes them to zero still gets them right.
  if (magnitude < 0x0400) return bits_as<float>(sign | bits_as<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  const uint32_t rebias = magnitude >= 0x7C00 ? 224 : 112;
  return bits_as<float>(sign | ((magnitude << 13) + (rebias << 23)));
#endif
}

TW_HOST_DEVICE uint16_t to_f16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t result = 0;
  if (magnitude > 0x7F800000) {
    result = 0x7FFF;
  } else if (magnitude >= 0x47800000) {
    result = 0x7C00;
  } else if (magnitude < 0x38800000) {
    // The sum's last bit is worth 2^-24, so the addition does the rounding.
    result = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5F) - 0x3F000000;
  } else {
    result = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(((bits >> 16) & 0x8000) | result);
#endif
}

// Two 16-bit values in one word, the first in its low half.
template <ValueType kType>
TW_HOST_DEVICE uint32_t pack_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  if constexpr (kType == ValueType::kF16) return bits_as<uint32_t>(__floats2half2_rn(low, high));
  return bits_as<uint32_t>(__floats2bfloat162_rn(low, high));
#else
  if constexpr (kType == ValueType::kF16) return to_f16(low) | (uint32_t{to_f16(high)} << 16);
  return to_bf16(low) | (uint32_t{to_bf16(high)} << 16);
#endif
}

TW_HOST_DEVICE float from_16_bits(uint32_t bits, ValueType type) {
  const auto low = static_cast<uint16_t>(bits);
  return type == ValueType::kF16 ? from_f16(low) : from_bf16(low);
}

TW_HOST_DEVICE float round_to(float value, ValueType type) {
  if (type == ValueType::kF32) return value;
  return type == ValueType::kF16 ? from_f16(to_f16(value)) : from_bf16(to_bf16(value));
}

TW_HOST_DEVICE float load_float(const void* base, int64_t index, ValueType type) {
  if (type == ValueType::kF32) return static_cast<const float*>(base)[index];
  return from_16_bits(static_cast<const uint16_t*>(base)[index], type);
}

// Of any type but FP8.
TW_HOST_DEVICE float load_value(const void* base, int64_t index, ValueType type) {
  if (type == ValueType::kInt8) return static_cast<const int8_t*>(base)[index];
  return load_float(base, index, type);
}

TW_HOST_DEVICE void store_float(void* base, int64_t index, ValueType type, float value) {
  if (type == ValueType::kF32) {
    static_cast<float*>(base)[index] = value;
  } else {
    static_cast<uint16_t*>(base)[index] = type == ValueType::kF16 ? to_f16(value) : to_bf16(value);
  }
}

}  // namespace tw
