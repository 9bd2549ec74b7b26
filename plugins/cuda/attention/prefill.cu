#include "cuda/attention/mma_attention.cuh"

std::vector<tw::gpu::FlashEntry> tw::gpu::prefill_entries() {
  return mma_attention_entries<false, 64, 96, 128, 256>("mma_attention_prefill");
}
