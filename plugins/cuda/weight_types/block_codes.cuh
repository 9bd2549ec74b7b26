// A thread's codes in one slab, and the 16-bit steps that they stand for: their levels, less the middle one. Integers
// and floats come out exactly.
#pragma once

#include <bit>

#include "common/util/matrix.h"
#include "common/weight_types/block_types.h"
#include "cuda/weight_types/pairs.cuh"

namespace tw::gpu {

// Each has `load`, and `word(step, i)` as NibbleCodes has.
template <typename Codes>
struct BandCodes : NibbleCodes {};

template <int kHighBits>
struct BandCodes<NibblesAndBits<kHighBits>> : NibbleCodes {
  using Codes = NibblesAndBits<kHighBits>;
  struct alignas(Codes::kLaneBytes) High {
    uint32_t words[2 * kHighBits];
  } high;

  __device__ __forceinline__ void load(const uint8_t* band_codes) {
    NibbleCodes::load(band_codes);
    high = reinterpret_cast<const High*>(band_codes + 2 * kPanelBytes)[lane_index()];
  }

  // `low`, with the high bits of that register's two codes from bit `to` of either half on.
  [[nodiscard]] __device__ __forceinline__ uint32_t with_high_bits(uint32_t low, int step, int i, int to) const {
    const int bit =
        Codes::high_bit(step / kPanelSteps, fragment_word(step % kPanelSteps, i), fragment_byte(step), i % 2);
    const uint32_t word = high.words[bit / 32];
    const uint32_t moved = bit % 32 > to ? word >> (bit % 32 - to) : word << (to - bit % 32);
    return masked_or(moved, ((1U << kHighBits) - 1) * 0x10001 << to, low);
  }
};

// Its words have the codes in the whole of bytes 0 and 2, or of bytes 1 and 3 in odd steps.
template <>
struct BandCodes<Bytes> {
  uint4 planes[4];

  __device__ __forceinline__ void load(const uint8_t* band_codes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) planes[i] = reinterpret_cast<const uint4*>(band_codes + i * kPanelBytes)[lane_index()];
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t word(int step, int i) const {
    return bits_as<Words4>(planes[step / kPanelSteps * 2 + i % 2]).at[fragment_word(step % kPanelSteps, i)];
  }
};

template <ComputeType kType>
__device__ __forceinline__ Pair<kType> pair_of_bits(uint32_t half) {
  return bits_as<Pair<kType>>(half * 0x10001);
}

// The overloads give register `i` of a step's A fragment.
template <ComputeType kType, int kBits, typename Codes>
__device__ __forceinline__ Pair<kType> steps_of(Integers<kBits> /*levels*/, const BandCodes<Codes>& codes, int step,
                                                int i) {
  auto biased = bits_as<uint32_t>(biased_codes<kType>(codes.word(step, i), i % 2));
  if constexpr (kBits > 4)
    biased = codes.with_high_bits(biased, step, i, kType == ComputeType::kF16 && i % 2 == 1 ? 8 : 4);
  return __hsub2(bits_as<Pair<kType>>(biased), biased_constant<kType>(Integers<kBits>::kMiddleLevel, i % 2));
}

template <ComputeType kType>
__device__ __forceinline__ Pair<kType> steps_of(Integers<8> /*levels*/, const BandCodes<Bytes>& codes, int step,
                                                int i) {
  if constexpr (kType == ComputeType::kF16) {
    const uint32_t biased = permute_bytes(codes.word(step, i), 0x64646464, fragment_byte(step) == 0 ? 0x4240 : 0x4341);
    return __hsub2(bits_as<__half2>(biased), pair_of_bits<kType>(0x6480));
  } else {
    // BF16's mantissa takes seven bits. The eighth chooses whether 128 or 256 is subtracted.
    const uint32_t word = codes.word(step, i) >> (8 * fragment_byte(step));
    return __hsub2(bits_as<Pair<kType>>(masked_or(word, 0x007F007F, 0x43004300)),
                   bits_as<Pair<kType>>((~word & 0x00800080) | 0x43004300));
  }
}

// A small float's fields move into the low end of the exponent and the top of the mantissa. A power of two then makes
// up for the exponents' biases, and is right for subnormals too.
template <ComputeType kType>
__device__ __forceinline__ Pair<kType> steps_of(E2m1Levels /*levels*/, const BandCodes<Nibbles>& codes, int step,
                                                int i) {
  const uint32_t word = codes.word(step, i);
  const int nibble = 4 * (i % 2);
  if constexpr (kType == ComputeType::kF16) {
    const uint32_t fields = masked_or(word << (9 - nibble), 0x0E000E00, word << (12 - nibble) & 0x80008000);
    return __hmul2(bits_as<__half2>(fields), pair_of_bits<kType>(0x7400));
  } else {
    // One multiplication makes both shifted copies, which do not meet.
    const uint32_t fields = (word & 0x000F000FU << nibble) * (0x1040U >> nibble) & 0x81C081C0;
    return __hmul2(bits_as<Pair<kType>>(fields), pair_of_bits<kType>(0x7E80));
  }
}

template <ComputeType kType>
__device__ __forceinline__ Pair<kType> steps_of(E4m3Levels /*levels*/, const BandCodes<Bytes>& codes, int step, int i) {
  constexpr bool kF16 = kType == ComputeType::kF16;
  const uint32_t word = codes.word(step, i) << (8 - 8 * fragment_byte(step));
  const uint32_t fields = masked_or(word >> (kF16 ? 1 : 4), kF16 ? 0x3F803F80 : 0x07F007F0, word & 0x80008000);
  return __hmul2(bits_as<Pair<kType>>(fields), pair_of_bits<kType>(kF16 ? 0x5C00 : 0x7B80));
}

// A level, rounded to nearest even. It is 0, or normal in either type.
template <ComputeType kType>
constexpr uint32_t bits_of_level(float level) {
  const auto bits = std::bit_cast<uint32_t>(level);
  constexpr int kDropped = kType == ComputeType::kF16 ? 13 : 16;
  const uint32_t magnitude = (bits & 0x7FFFFFFF) - (kType == ComputeType::kF16 && level != 0 ? 112 << 23 : 0);
  return bits >> 31 << 15 | (magnitude + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
}

// The low or high bytes of four levels.
template <ComputeType kType, typename Levels, int kPlane, int kFirst>
inline constexpr uint32_t kLevelBytes = [] {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i)
    word |= (bits_of_level<kType>(Levels::level(kFirst + i)) >> (8 * kPlane) & 0xFF) << (8 * i);
  return word;
}();

// A byte permutation looks four codes up among eight bytes. Two do so among 16, and a third chooses between them.
template <ComputeType kType, typename Levels, int kPlane>
__device__ __forceinline__ uint32_t look_up_bytes(uint32_t selector, uint32_t choices) {
  return permute_bytes(
      permute_bytes(kLevelBytes<kType, Levels, kPlane, 0>, kLevelBytes<kType, Levels, kPlane, 4>, selector),
      permute_bytes(kLevelBytes<kType, Levels, kPlane, 8>, kLevelBytes<kType, Levels, kPlane, 12>, selector), choices);
}

// Any other levels are a table. Four registers share a word, and the compiler merges what they have in common.
template <ComputeType kType, typename Levels>
__device__ __forceinline__ Pair<kType> steps_of(Levels /*levels*/, const BandCodes<Nibbles>& codes, int step, int i)
  requires(Levels::kMiddleLevel == 0 && !std::is_same_v<Levels, E2m1Levels>)
{
  const uint32_t word = permute_bytes(codes.word(step & ~1, i), 0, 0x3120);
  const int shift = 16 * fragment_byte(step);
  const uint32_t selector = (word & 0x77777777) >> shift;
  const uint32_t choices = masked_or(word >> 1, 0x44444444, 0x32103210) >> shift;
  return bits_as<Pair<kType>>(permute_bytes(look_up_bytes<kType, Levels, 0>(selector, choices),
                                            look_up_bytes<kType, Levels, 1>(selector, choices),
                                            i % 2 == 0 ? 0x6240 : 0x7351));
}

}  // namespace tw::gpu
