// The instruction sets that vector code is compiled for. A set's `run` compiles a piece of code for it, and its other
// functions are the few operations that the compiler would not find by itself. `Baseline` says what each does.
//
// Vectors pass by reference, since Clang lets none pass by value between functions of different instruction sets.
#pragma once

#include "cpu/vectors.h"

#ifdef __x86_64__
// GCC 12 warns of the lanes that its own intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// Clang's `flatten` inlines only the first call. The code that it moves would then read a helper's result from a wide
// register, which that helper never wrote. Its ordinary inliner avoids that, and the build lets it go as deep.
#ifdef __clang__
#define TW_RUN gnu::noinline
#else
#define TW_RUN gnu::flatten, gnu::noinline
#endif

namespace tw::cpu {

using Table = float[16];

struct Baseline {
  static constexpr int kLanes = 4;  // As in SSE2 and NEON.
  static constexpr int kRegisters = 16;
  static constexpr bool kAddsByteProducts = false;
  using F = Vector<float, 16>;
  using I = Vector<int32_t, 16>;
  using S = Vector<int16_t, 16>;

  // Calls `body`, with all that it calls inlined, up to the next `run`.
  template <typename Body>
  [[TW_RUN]] static void run(const Body& body) {
    body();
  }
  // Calls `body(i)` for each i below `kCount`. A set whose speed matters unrolls the loop.
  template <int kCount, typename Body>
  static void times(const Body& body) {
#pragma GCC unroll 1
    for (int i = 0; i < kCount; ++i) body(i);
  }

  static void repeat(int32_t value, I& values) { values = I{} + value; }
  template <typename Element>
  static void widen(const Element* from, I& values) {
    values = make_vector<I>([&](int lane) { return from[lane]; });
  }
  static void load_f16(const uint16_t* from, F& values) {
    values = from_f16_bits(load_lanes<Baseline, uint16_t>(from));
  }
  static void store_f16(const F& values, uint16_t* to) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = to_f16(values[lane]);
  }
  static void floor(const F& values, I& whole) {
    whole = __builtin_convertvector(values, I);
    whole += to_floats(whole) > values;  // A true comparison is -1.
  }
  // A NaN among the values stays, and one among the others is ignored.
  static void raise_to(const F& others, F& values) { values = others > values ? others : values; }
  // Leaves each lane one of its four bytes.
  static void keep_byte(int byte, I& values) { values = values >> 8 * byte & 0xFF; }
  static void look_up(const Table& table, const I& indices, F& values) {
    values = make_vector<F>([&](int lane) { return table[indices[lane]]; });
  }
  static void add_products(const F& a, const F& b, F& sums) { sums += a * b; }
  // Each sum gets the products of the shorts in its lane. A product must fit in a short.
  static void add_products(const S& a, const S& b, I& sums) {
    const auto products =
        bits_as<Vector<uint32_t, 16>>(bits_as<Vector<uint16_t, 16>>(a) * bits_as<Vector<uint16_t, 16>>(b));
    sums += (bits_as<I>(products << 16) >> 16) + (bits_as<I>(products) >> 16);
  }
};

#ifdef __x86_64__
#define TW_AVX2 gnu::target("avx2,fma,f16c")
#define TW_AVX512 gnu::target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")

struct Unrolls {
  template <int kCount, typename Body>
  static void times(const Body& body) {
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) body(i);
  }
};

// NOLINTBEGIN(modernize-avoid-c-style-cast): the intrinsics have vector types of their own.
struct Avx2 : Unrolls {
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr bool kAddsByteProducts = false;
  using F = Vector<float, 32>;
  using I = Vector<int32_t, 32>;
  using S = Vector<int16_t, 32>;
  using B = Vector<uint8_t, 32>;

  static bool is_present() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  }
  template <typename Body>
  [[TW_RUN, TW_AVX2]] static void run(const Body& body) {
    body();
  }

  [[TW_AVX2]] static void repeat(int32_t value, I& values) { values = (I)_mm256_set1_epi32(value); }
  [[TW_AVX2]] static void widen(const uint8_t* from, I& values) {
    values = (I)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
  }
  [[TW_AVX2]] static void widen(const uint16_t* from, I& values) {
    values = (I)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
  }
  [[TW_AVX2]] static void load_f16(const uint16_t* from, F& values) {
    values = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
  }
  [[TW_AVX2]] static void store_f16(const F& values, uint16_t* to) { store_vector(to, _mm256_cvtps_ph(values, 0)); }
  [[TW_AVX2]] static void floor(const F& values, I& whole) { whole = (I)_mm256_cvttps_epi32(_mm256_floor_ps(values)); }
  [[TW_AVX2]] static void raise_to(const F& others, F& values) { values = _mm256_max_ps(others, values); }
  [[TW_AVX2]] static void keep_byte(int byte, I& values) {
    const I sources = I{0, 4, 8, 12, 0, 4, 8, 12} + (byte - 0x100);  // A negative byte gives zero.
    values = (I)_mm256_shuffle_epi8((__m256i)values, (__m256i)sources);
  }
  [[TW_AVX2]] static void look_up(const Table& table, const I& indices, F& values) {
    values = _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)indices),
                              _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + kLanes), (__m256i)indices),
                              (F)(indices << 28));
  }
  [[TW_AVX2]] static void add_products(const F& a, const F& b, F& sums) { sums = _mm256_fmadd_ps(a, b, sums); }
  [[TW_AVX2]] static void add_products(const S& a, const S& b, I& sums) {
    sums += (I)_mm256_madd_epi16((__m256i)a, (__m256i)b);
  }
  // The same for bytes, of which those of `b` are signed. The sum of two products must fit in a short.
  [[TW_AVX2]] static void add_products(const B& a, const B& b, S& sums) {
    sums += (S)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
  }
};

// With VNNI.
struct Avx512 : Unrolls {
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr bool kAddsByteProducts = true;
  using F = Vector<float, 64>;
  using I = Vector<int32_t, 64>;
  using S = Vector<int16_t, 64>;
  using B = Vector<uint8_t, 64>;

  static bool is_present() {
    return Avx2::is_present() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
  }
  template <typename Body>
  [[TW_RUN, TW_AVX512]] static void run(const Body& body) {
    body();
  }

  [[TW_AVX512]] static void repeat(int32_t value, I& values) { values = (I)_mm512_set1_epi32(value); }
  [[TW_AVX512]] static void widen(const uint8_t* from, I& values) {
    values = (I)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)from));
  }
  [[TW_AVX512]] static void widen(const uint16_t* from, I& values) {
    values = (I)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from));
  }
  [[TW_AVX512]] static void load_f16(const uint16_t* from, F& values) {
    values = _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
  }
  [[TW_AVX512]] static void store_f16(const F& values, uint16_t* to) {
    store_vector(to, _mm512_maskz_cvtps_ph(0xFFFF, values, 0));
  }
  [[TW_AVX512]] static void floor(const F& values, I& whole) {
    whole = (I)_mm512_cvt_roundps_epi32(values, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  }
  [[TW_AVX512]] static void raise_to(const F& others, F& values) { values = _mm512_max_ps(others, values); }
  [[TW_AVX512]] static void keep_byte(int byte, I& values) {
    const I sources = I{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} + (byte - 0x100);
    values = (I)_mm512_shuffle_epi8((__m512i)values, (__m512i)sources);
  }
  [[TW_AVX512]] static void look_up(const Table& table, const I& indices, F& values) {
    values = _mm512_permutexvar_ps((__m512i)indices, _mm512_loadu_ps(table));
  }
  [[TW_AVX512]] static void add_products(const F& a, const F& b, F& sums) { sums = _mm512_fmadd_ps(a, b, sums); }
  [[TW_AVX512]] static void add_products(const S& a, const S& b, I& sums) {
    sums = (I)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
  }
  [[TW_AVX512]] static void add_products(const B& a, const B& b, S& sums) {
    sums += (S)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
  }
  // Four products for each sum, of any size.
  [[TW_AVX512]] static void add_products(const B& a, const B& b, I& sums) {
    sums = (I)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
  }
};
// NOLINTEND(modernize-avoid-c-style-cast)
#endif

}  // namespace tw::cpu
