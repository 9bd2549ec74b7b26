// The compiler's vector types. Code on them is written once, as a template of an instruction set from
// instruction_sets.h, which gives it their width.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "common/util/value_types.h"

namespace tw::cpu {

inline constexpr int kCacheLine = 64;

// Without the empty statement, GCC drops the calls of a function that only prefetches.
inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

template <typename Element, int kBytes>
struct VectorType {
  using Type [[gnu::vector_size(kBytes)]] = Element;
};
template <typename Element, int kBytes>
using Vector = VectorType<Element, kBytes>::Type;

template <typename Isa>
using Floats = Vector<float, Isa::kLanes * 4>;
template <typename Isa>
using Ints = Vector<int32_t, Isa::kLanes * 4>;
template <typename Isa>
using UnsignedInts = Vector<uint32_t, Isa::kLanes * 4>;
template <typename Isa>
using Shorts = Vector<int16_t, Isa::kLanes * 4>;
template <typename Isa>
using UnsignedShorts = Vector<uint16_t, Isa::kLanes * 4>;
template <typename Isa>
using ByteLanes = Vector<uint8_t, Isa::kLanes * 4>;

template <typename V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <typename V>
V load_vector(const void* address) {
  V values;
  std::memcpy(&values, address, sizeof values);
  return values;
}

template <typename V>
void store_vector(void* address, const V& values) {
  std::memcpy(address, &values, sizeof values);
}

// Lane i gets `value(i)`.
template <typename V, typename Value>
V make_vector(const Value& value) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return V{value(kLane)...};
  }(std::make_integer_sequence<int, kLanesOf<V>>());
}

// Lane i gets lane `source(i)` of `a` followed by `b`. `source` is a lambda without captures.
template <typename V, typename Source>
V shuffle(const V& a, const V& b, Source /*source*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) -> V {
    return __builtin_shufflevector(a, b, Source{}(kLane)...);
  }(std::make_integer_sequence<int, kLanesOf<V>>());
}

template <typename V>
auto to_floats(const V& values) {
  return __builtin_convertvector(values, Vector<float, sizeof(V)>);
}

// Takes `a` where `sign` is negative. It stands in for ?:, which GCC takes apart for AVX-512 unless the whole file is
// compiled for it.
template <typename Signs, typename V>
V where_negative(const Signs& sign, const V& a, const V& b) {
  const Signs mask = sign >> 31;
  return bits_as<V>((bits_as<Signs>(a) & mask) | (bits_as<Signs>(b) & ~mask));
}

// Adding it rounds a magnitude below 2^22 to the nearest even whole number, which the sum's last bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

// As `from_f16`.
template <typename V>
auto from_f16_bits(const V& bits) {
  const V magnitude = bits & 0x7FFF;
  const V normal = (magnitude << 13) + (112 << 23) + ((0x7BFF - magnitude) >> 31 & 112 << 23);
  const auto subnormal = bits_as<V>(to_floats(magnitude) * 0x1p-24F);
  return bits_as<Vector<float, sizeof(V)>>(where_negative(magnitude - 0x0400, subnormal, normal) | (bits ^ magnitude)
                                                                                                       << 16);
}

// Takes `kRun` lanes of `a` and of `b` in turn within each 16 bytes, which is the quickest shuffle. That makes two
// vectors, which are added.
template <int kRun, typename V>
V add_interleaved(const V& a, const V& b) {
  constexpr auto kSource = [](int i) { return i / 4 * 4 + i % 4 / 2 / kRun + i % kRun + i / kRun % 2 * kLanesOf<V>; };
  return shuffle(a, b, kSource) + shuffle(a, b, [](int i) { return decltype(kSource){}(i) + 2; });
}

// Adds a vector's halves until four lanes are left.
template <typename V>
auto fold(const V& v) {
  if constexpr (kLanesOf<V> == 4) {
    return v;
  } else if constexpr (kLanesOf<V> == 8) {
    return __builtin_shufflevector(v, v, 0, 1, 2, 3) + __builtin_shufflevector(v, v, 4, 5, 6, 7);
  } else {
    return fold(__builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7) +
                __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15));
  }
}

// The sums of the lanes of four vectors.
template <typename V>
auto lane_sums(const V* four) {
  return fold(add_interleaved<2>(add_interleaved<1>(four[0], four[1]), add_interleaved<1>(four[2], four[3])));
}

// Copies of four bytes.
template <typename Isa, typename V, typename T>
V repeated(T value) {
  Ints<Isa> values;
  Isa::repeat(bits_as<int32_t>(value), values);
  return bits_as<V>(values);
}

// A lane for each of some unsigned integers of 8 or 16 bits.
template <typename Isa, typename Element>
Ints<Isa> load_lanes(const void* address) {
  Ints<Isa> values;
  Isa::widen(static_cast<const Element*>(address), values);
  return values;
}

// Neighbours of a float type.
template <typename Isa>
Floats<Isa> load_floats(const void* data, int64_t index, ValueType type) {
  if (type == ValueType::kF32) return load_vector<Floats<Isa>>(static_cast<const float*>(data) + index);
  const uint16_t* first = static_cast<const uint16_t*>(data) + index;
  if (type == ValueType::kBf16) return bits_as<Floats<Isa>>(load_lanes<Isa, uint16_t>(first) << 16);
  Floats<Isa> values;
  Isa::load_f16(first, values);
  return values;
}

// Any number of a float type, at any stride.
template <typename Isa>
void load_floats(const void* data, int64_t index, int64_t stride, ValueType type, int count, float* to) {
  int i = 0;
  for (; stride == 1 && i + Isa::kLanes <= count; i += Isa::kLanes)
    store_vector(to + i, load_floats<Isa>(data, index + i, type));
  for (; i < count; ++i) to[i] = load_float(data, index + i * stride, type);
}

// As `store_float`, for any number at any stride.
template <typename Isa>
void store_floats(void* data, int64_t index, int64_t stride, ValueType type, int count, const float* from) {
  int i = 0;
  for (; stride == 1 && i + Isa::kLanes <= count; i += Isa::kLanes) {
    const auto bits = load_vector<UnsignedInts<Isa>>(from + i);
    if (type == ValueType::kF32) {
      store_vector(static_cast<float*>(data) + index + i, bits);
      continue;
    }
    const Ints<Isa> is_nan = 0x7F800000 - bits_as<Ints<Isa>>(bits & 0x7FFFFFFF);
    uint16_t* to = static_cast<uint16_t*>(data) + index + i;
    if (type == ValueType::kF16) {
      Isa::store_f16(bits_as<Floats<Isa>>(where_negative(is_nan, bits | 0x7FFFFFFF, bits)), to);
    } else {
      const auto rounded =
          where_negative(is_nan, UnsignedInts<Isa>{} + 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
      store_vector(to, __builtin_convertvector(rounded, Vector<uint16_t, 2 * Isa::kLanes>));
    }
  }
  for (; i < count; ++i) store_float(data, index + i * stride, type, from[i]);
}

}  // namespace tw::cpu
