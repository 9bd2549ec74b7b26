#pragma once

#include <cuda.h>

#include "common/epilogue.h"
#include "cuda/gemm/wgmma_schedule.h"
#include "cuda/mma/decode_plan.h"

#ifdef TW_TRACING
#define TW_TRACE(cond, slot)                                           \
  if (cond) {                                                          \
    unsigned long long c_ = clock64();                                 \
    if (p.trace) {                                                     \
      auto* t_ = p.trace + (blockIdx.y * gridDim.x + blockIdx.x) * 16; \
      t_[slot] = c_;                                                   \
      if (slot == 0 || slot == 8) {                                    \
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(c_));         \
        t_[slot == 0 ? 14 : 15] = c_;                                  \
      }                                                                \
    }                                                                  \
  }
#else
#define TW_TRACE(cond, slot)
#endif
#define TW_TRACE_(c, s)            \
  {                                \
    [[maybe_unused]] auto& p = p_; \
    TW_TRACE(c, s);                \
  }
namespace tw::gpu {

// How sums reach y. The first two are for a plain epilogue: a bias per column at most, and y of the compute type.
enum class OutputPath : uint8_t {
  kDirect,  // Threads store them.
  kStaged,  // Threads round them into a stage of the ring, which the copy engine stores during the next tile.
  kGeneral  // They pass through shared memory, in FP32, to the whole epilogue.
};

// The parameter of a wgmma kernel. What its first instructions need stands together.
struct WgmmaParams {
  CUtensorMap x;
  CUtensorMap y;  // For the staged path.
  const uint8_t* packed;
  int64_t block_bytes;
  int32_t slab_bytes;
  int32_t row_blocks;
  int32_t early_stages;  // Their weights are requested before the preceding kernel has ended.
  WgmmaSchedule schedule;
  int32_t x_panels;       // In one copy.
  int32_t lead;           // Packed column c multiplies column c - lead of the map.
  int32_t first_token;    // The row of y for row 0 of x's map.
  int32_t output_stages;  // Of the ring, which each tile's output takes after its last slab.
  OutputPath path;
  DecodePlan decode;
  Epilogue epilogue;
  unsigned long long* trace;
};

}  // namespace tw::gpu
