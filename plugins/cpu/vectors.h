// The compiler's vectors. Code on them is written once, and compiled for each instruction set by that set's `run`. A
// set's struct also has the few operations that the compiler would not find by itself.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/util/value_types.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tw::cpu {

inline constexpr int kLanes = 8;
inline constexpr int kCacheLine = 64;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using UnsignedShorts = uint16_t __attribute__((vector_size(kLanes * 4)));

template <typename Vector>
Vector load_vector(const void* address) {
  Vector values;
  std::memcpy(&values, address, sizeof values);
  return values;
}

template <typename Element>
Ints load_lanes(const void* address) {
  const auto* e = static_cast<const Element*>(address);
  return Ints{e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7]};
}

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// To the nearest even, for magnitudes below 2^22: the last bit of the sum is worth 1.
template <typename T>
T to_whole(T values) {
  return values + 0x1.8p23F - 0x1.8p23F;
}

inline Floats look_up(const float (&table)[2 * kLanes], Ints indices) {
#ifdef __clang__
  Floats values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = table[indices[lane]];
  return values;
#else
  return __builtin_shuffle(load_vector<Floats>(table), load_vector<Floats>(table + kLanes), indices);
#endif
}

// As `from_f16`.
inline Floats from_f16_bits(Ints bits) {
  const Ints magnitude = bits & 0x7FFF;
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
  const auto subnormal = bits_as<Ints>(to_floats(magnitude) * 0x1p-24F);
  return bits_as<Floats>((magnitude < 0x0400 ? subnormal : normal) | (bits ^ magnitude) << 16);
}

// Vectors pass by reference, since Clang lets none pass by value between functions of different instruction sets.
struct Baseline {
  // Calls `body`, with all that it calls inlined, up to the next `run`.
  template <typename Body>
  [[gnu::flatten, gnu::noinline]] static void run(const Body& body) {
    body();
  }
  // Calls `body(i)` for each i below `kCount`. A set whose speed matters unrolls the loop.
  template <int kCount, typename Body>
  static void times(const Body& body) {
#pragma GCC unroll 1
    for (int i = 0; i < kCount; ++i) body(i);
  }
  // Fills a vector with copies of the 4 or 8 bytes at an address.
  template <int kBytes>
  static void repeat(const void* address, Ints& values) {
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] = load_vector<int32_t>(static_cast<const uint8_t*>(address) + lane * 4 % kBytes);
  }
  static void load_f16(const void* address, Floats& values) { values = from_f16_bits(load_lanes<uint16_t>(address)); }
  static void round_to_f16(Floats& values) {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = round_to(values[lane], ValueType::kF16);
  }
  // Each sum gets two neighbouring products.
  static void add_products(const Shorts& a, const Shorts& b, Ints& sums) {
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] += a[2 * lane] * b[2 * lane] + a[2 * lane + 1] * b[2 * lane + 1];
  }
};

#ifdef __x86_64__
#define TW_AVX2 gnu::target("avx2,fma,f16c")

inline bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}

struct Avx2 {
  template <typename Body>
  [[gnu::flatten, gnu::noinline, TW_AVX2]] static void run(const Body& body) {
    body();
  }
  template <int kCount, typename Body>
  static void times(const Body& body) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) body(i);
  }
  template <int kBytes>
  [[TW_AVX2]] static void repeat(const void* address, Ints& values) {
    if constexpr (kBytes == 4) values = reinterpret_cast<Ints>(_mm256_set1_epi32(load_vector<int32_t>(address)));
    if constexpr (kBytes == 8) values = reinterpret_cast<Ints>(_mm256_set1_epi64x(load_vector<int64_t>(address)));
  }
  [[TW_AVX2]] static void load_f16(const void* address, Floats& values) {
    values = _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(address)));
  }
  [[TW_AVX2]] static void round_to_f16(Floats& values) { values = _mm256_cvtph_ps(_mm256_cvtps_ph(values, 0)); }
  [[TW_AVX2]] static void add_products(const Shorts& a, const Shorts& b, Ints& sums) {
    sums += reinterpret_cast<Ints>(_mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
  }
};
#endif

template <typename Isa, typename Vector = Ints, typename T>
Vector repeated(T value) {
  Ints values;
  Isa::template repeat<sizeof(T)>(&value, values);
  return bits_as<Vector>(values);
}

// Eight neighbours of a float type.
template <typename Isa>
Floats load_floats(const void* data, int64_t index, ValueType type) {
  if (type == ValueType::kF32) return load_vector<Floats>(static_cast<const float*>(data) + index);
  const uint16_t* first = static_cast<const uint16_t*>(data) + index;
  if (type == ValueType::kBf16) return bits_as<Floats>(load_lanes<uint16_t>(first) << 16);
  Floats values;
  Isa::load_f16(first, values);
  return values;
}

// Any number of a float type, at any stride.
template <typename Isa>
void load_floats(const void* data, int64_t index, int64_t stride, ValueType type, int count, float* to) {
  int i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) {
    const Floats values = load_floats<Isa>(data, index + i, type);
    std::memcpy(to + i, &values, sizeof values);
  }
  for (; i < count; ++i) to[i] = load_float(data, index + i * stride, type);
}

}  // namespace tw::cpu
