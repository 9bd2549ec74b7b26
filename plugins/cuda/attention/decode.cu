#include "cuda/attention/mma_attention.cuh"

std::vector<tw::gpu::FlashEntry> tw::gpu::decode_entries() {
  return mma_attention_entries<true, 64, 128, 256>("mma_attention_decode");
}
