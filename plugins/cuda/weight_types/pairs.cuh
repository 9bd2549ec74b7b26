// Arithmetic on two 16-bit values at once, for the decoders. A thread has one pair of weight rows.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "cuda/mma/band_layout.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

template <ComputeType kType>
using Pair = std::conditional_t<kType == ComputeType::kF16, __half2, __nv_bfloat162>;

// (bits & mask) | rest, which ptxas would split in two if the others are constants.
__device__ __forceinline__ uint32_t masked_or(uint32_t bits, uint32_t mask, uint32_t rest) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
  return result;
}

// A constant plus the code, for the two codes of `row` in bytes 0 and 2. The constant's exponent makes the mantissa
// bits that the nibble lands in count whole numbers, so one logic instruction converts both.
template <ComputeType kType>
__device__ __forceinline__ Pair<kType> biased_codes(uint32_t word, int row) {
  constexpr bool kF16 = kType == ComputeType::kF16;
  // BF16's mantissa is too short to take the high nibble where it lies.
  const uint32_t bits = kF16 ? word : word >> (4 * row);
  const uint32_t mask = kF16 && row == 1 ? 0x00F000F0 : 0x000F000F;
  constexpr uint32_t kConstants[2] = {kF16 ? 0x64006400 : 0x43004300, kF16 ? 0x54005400 : 0x43004300};
  return bits_as<Pair<kType>>(masked_or(bits, mask, kConstants[row]));
}

// What `biased_codes` gives for a code that is known when compiling.
template <ComputeType kType>
__device__ __forceinline__ Pair<kType> biased_constant(uint32_t code, int row) {
  if constexpr (kType == ComputeType::kBf16) return bits_as<Pair<kType>>((0x4300 + code) * 0x10001);
  return bits_as<Pair<kType>>((row == 0 ? 0x6400 + code : 0x5400 + 16 * code) * 0x10001);
}

template <typename PairType>
__device__ __forceinline__ PairType both(const PairType& pair, int row) {
  return row == 0 ? PairType(pair.x, pair.x) : PairType(pair.y, pair.y);
}

__device__ __forceinline__ float2 load_float_pair(const void* pairs, int index, ValueType type) {
  if (type == ValueType::kF32) return static_cast<const float2*>(pairs)[index];
  const uint32_t word = static_cast<const uint32_t*>(pairs)[index];
  return {from_16_bits(word, type), from_16_bits(word >> 16, type)};
}

// A thread's codes in one slab.
struct NibbleCodes {
  BandCopy::Fragment panels;

  __device__ __forceinline__ void load(const uint8_t* band_codes) {
    panels = BandCopy::load(BandTile{reinterpret_cast<const uint32_t*>(band_codes)}, lane_index());
  }
  // The word whose bytes 0 and 2 hold the codes of register `i` of a step's A fragment, in the nibbles of row i mod 2.
  [[nodiscard]] __device__ __forceinline__ uint32_t word(int step, int i) const {
    return panels.at[step / kPanelSteps].at[fragment_word(step % kPanelSteps, i)] >> (8 * fragment_byte(step));
  }
  // The same, straight from shared memory, for a step that is not known when compiling.
  __device__ __forceinline__ static uint32_t load_word(const uint8_t* band_codes, int step, int i) {
    const BandTile tile{reinterpret_cast<const uint32_t*>(band_codes)};
    const uint32_t* words = tile.address(BandCopy::coord(lane_index(), 0, {step / kPanelSteps, 0}));
    return words[fragment_word(step % kPanelSteps, i)] >> (8 * fragment_byte(step));
  }
};

}  // namespace tw::gpu
