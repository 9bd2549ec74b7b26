// Stateless dropout: the bits depend on the seed, the offset and the logical element index alone.
#pragma once

#include <cstdint>

#include "common/util/matrix.h"

namespace tw {

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
TW_HOST_DEVICE Words4 philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  Words4 state = {{static_cast<uint32_t>(counter_low), static_cast<uint32_t>(counter_low >> 32),
                   static_cast<uint32_t>(counter_high), static_cast<uint32_t>(counter_high >> 32)}};
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  TW_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state.at[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state.at[2];
    state = {{static_cast<uint32_t>(second >> 32) ^ state.at[1] ^ key_low, static_cast<uint32_t>(second),
              static_cast<uint32_t>(first >> 32) ^ state.at[3] ^ key_high, static_cast<uint32_t>(first)}};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return state;
}

// For the `i`th of the eight elements that share a block. The threshold is 1 to 65536.
TW_HOST_DEVICE bool is_kept(const Words4& block, int i, uint32_t threshold) {
  const uint32_t last_dropped = (threshold << 16) - 1;  // With the lane in a word's high half.
  return block.at[i / 2] << (i % 2 == 0 ? 16 : 0) > last_dropped;
}

// Bit i tells whether element `index` + i is kept, for i below 8.
TW_HOST_DEVICE uint32_t keep_bits(uint64_t seed, uint64_t offset, uint64_t index, uint32_t threshold) {
  const auto skipped = static_cast<uint32_t>(index % kOctet);
  const int blocks = skipped == 0 ? 1 : 2;
  uint32_t bits = 0;
  TW_NO_UNROLL
  for (int block = 0; block < blocks; ++block) {
    const Words4 random = philox(seed, index / kOctet + block, offset);
    uint32_t kept = 0;
    TW_UNROLL
    for (int i = 0; i < kOctet; ++i) kept |= is_kept(random, i, threshold) ? 1U << i : 0;
    bits |= kept << (block * kOctet);
  }
  return (bits >> skipped) & 0xFF;
}

}  // namespace tw
