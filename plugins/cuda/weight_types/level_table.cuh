// Looks four-bit codes up in a table of 16-bit levels, which a warp keeps in registers.
#pragma once

#include <bit>

#include "cuda/weight_types/pairs.cuh"

namespace tw::gpu {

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

// It is quickest if two of the SM's units share the work. So half the steps permute bytes, and the others ask the lane
// that holds the level.
template <ComputeType kType, typename Levels>
class LevelTable {
 public:
  __device__ __forceinline__ LevelTable() {
    const uint32_t code = lane_index() & 15;
    own_ = kept((look_up<0>(code & 7, code >> 3 << 2) & 0xFF) | (look_up<1>(code & 7, code >> 3 << 2) & 0xFF) << 8);
  }

  // Register `i` of a step's A fragment. Four share a word, and the compiler merges what they have in common.
  [[nodiscard]] __device__ __forceinline__ Pair<kType> steps(const NibbleCodes& codes, int step, int i) const {
    if (step % kPanelSteps >= 2) {
      const uint32_t word = codes.word(step, i) >> (4 * (i % 2));
      return bits_as<Pair<kType>>(of_lane(word >> 16) * 0x10000 + of_lane(word));
    }
    const uint32_t word = permute_bytes(codes.word(step & ~1, i), 0, 0x3120);
    const int shift = 16 * fragment_byte(step);
    const uint32_t selector = (word & 0x77777777) >> shift;
    const uint32_t choices = masked_or(word >> 1, 0x44444444, 0x32103210) >> shift;
    return bits_as<Pair<kType>>(
        permute_bytes(look_up<0>(selector, choices), look_up<1>(selector, choices), i % 2 == 0 ? 0x6240 : 0x7351));
  }

 private:
  // A byte permutation looks four codes up among eight bytes. Two do so among 16, and a third chooses between them.
  template <int kPlane>
  [[nodiscard]] __device__ __forceinline__ uint32_t look_up(uint32_t selector, uint32_t choices) const {
    return permute_bytes(permute_bytes(held_[kPlane][0], kLevelBytes<kType, Levels, kPlane, 4>, selector),
                         permute_bytes(held_[kPlane][1], kLevelBytes<kType, Levels, kPlane, 12>, selector), choices);
  }
  // A shuffle ignores all but five bits of the lane, and both halves of the warp hold the table.
  [[nodiscard]] __device__ __forceinline__ uint32_t of_lane(uint32_t code) const {
    return __shfl_sync(kWholeWarp, own_, static_cast<int>(code));
  }

  // A permutation has room for one constant. ptxas would load the other anew each time, if it knew it for one.
  __device__ __forceinline__ static uint32_t held(uint32_t word) { return kept(word + (fresh_lane() >> 5)); }

  uint32_t held_[2][2] = {{held(kLevelBytes<kType, Levels, 0, 0>), held(kLevelBytes<kType, Levels, 0, 8>)},
                          {held(kLevelBytes<kType, Levels, 1, 0>), held(kLevelBytes<kType, Levels, 1, 8>)}};
  uint32_t own_;
};

}  // namespace tw::gpu
