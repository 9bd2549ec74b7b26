// The kernels on mma.sync, and their instances for the architecture that is being built.
#pragma once

#include "common/util/target.h"
#include "cuda/ops/attention/params.h"

namespace tw::gpu {

// A `Block` has `run`, and `kEntry` less its kernel.
template <typename Block>
__global__ void __maxnreg__(Block::kEntry.registers) mma_attention(const __grid_constant__ AttentionParams p) {
  extern __shared__ __align__(128) uint8_t attention_memory[];
  Block::run(p, attention_memory);
}

// Those that cannot fit are not compiled.
template <template <int, ComputeType> typename Block, int... kHeadSizes>
std::vector<FlashEntry> list_entries() {
  std::vector<FlashEntry> entries;
  const auto add = [&]<int kHeadSize, ComputeType kType>() {
    constexpr FlashEntry kEntry = Block<kHeadSize, kType>::kEntry;
    if constexpr (kEntry.shared_bytes(kEntry.fewest_stages) <= kTarget.shared_per_block) {
      FlashEntry& entry = entries.emplace_back();
      entry = kEntry;
      entry.kernel = reinterpret_cast<const void*>(mma_attention<Block<kHeadSize, kType>>);
    }
  };
  (add.template operator()<kHeadSizes, ComputeType::kF16>(), ...);
  if constexpr (kHas<Feature::kBf16Mma>) (add.template operator()<kHeadSizes, ComputeType::kBf16>(), ...);
  return entries;
}

}  // namespace tw::gpu
