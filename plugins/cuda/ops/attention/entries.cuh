// The kernels on mma.sync, and their instances for the architecture that is being built.
#pragma once

#include "common/util/target.h"
#include "cuda/ops/attention/params.h"

namespace tw::gpu {

// A `Block` has `run`, `kIsBuilt`, and `kEntry` less its kernel.
template <typename Block>
__global__ void __maxnreg__(Block::kEntry.registers) mma_attention(const __grid_constant__ AttentionParams p) {
  extern __shared__ __align__(128) uint8_t attention_memory[];
  Block::run(p, attention_memory);
}

// Each in FP16 and in BF16, unless it cannot fit.
template <template <int, ComputeType> typename Block, int... kSizes>
void add_entries(std::vector<AttentionEntry>& entries) {
  const auto add = [&]<typename Own>() {
    if constexpr (Own::kIsBuilt && Own::kEntry.shared_bytes(Own::kEntry.fewest_stages) <= kTarget.shared_per_block) {
      AttentionEntry& entry = entries.emplace_back();
      entry = Own::kEntry;
      entry.kernel = reinterpret_cast<const void*>(mma_attention<Own>);
    }
  };
  (add.template operator()<Block<kSizes, ComputeType::kF16>>(), ...);
  (add.template operator()<Block<kSizes, ComputeType::kBf16>>(), ...);
}

// A kernel's sizes of keys and of values. nvcc's host stubs cannot spell a struct as a template argument.
constexpr int sizes(int keys, int values) { return keys << 16 | values; }
TW_HOST_DEVICE constexpr int key_size(int both) { return both >> 16; }
TW_HOST_DEVICE constexpr int value_size(int both) { return both & 0xFFFF; }

}  // namespace tw::gpu
