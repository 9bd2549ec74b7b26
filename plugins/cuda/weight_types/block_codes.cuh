// A thread's codes in one slab, and the 16-bit steps that they stand for: their levels, less the middle one. Integers
// and floats come out exactly.
#pragma once

#include "common/util/matrix.h"
#include "common/weight_types/block_types.h"
#include "cuda/weight_types/level_table.cuh"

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

template <ComputeType kType, typename Levels>
struct LevelFormula {
  template <typename Codes>
  __device__ __forceinline__ static Pair<kType> steps(const Codes& codes, int step, int i) {
    return steps_of<kType>(Levels{}, codes, step, i);
  }
};

// Levels that have no formula above are a table.
template <ComputeType kType, typename Type>
using LevelsOf = std::conditional_t<requires(BandCodes<typename Type::Codes> codes) {
  steps_of<kType>(typename Type::Levels{}, codes, 0, 0);
}, LevelFormula<kType, typename Type::Levels>, LevelTable<kType, typename Type::Levels>>;

}  // namespace tw::gpu
