// The attention kernels' needs and their parameter. Their grid is (tiles x the caches' heads, splits of each context).
#pragma once

#include <vector>

#include "common/ops/attention.h"

namespace tw::gpu {

inline constexpr int kMostClusterSplits = 8;

// A kernel on the tensor cores.
struct FlashEntry {
  const char* name;
  const void* kernel;
  ComputeType type;
  int head_size;  // Smaller heads are padded with zeros.
  int rows;
  int keys;  // That it takes at once.
  int threads;
  int fixed_bytes;  // Of shared memory, beside the stages.
  int stage_bytes;
  int most_stages;
  int most_resident;
  int fewest_stages = 1;
  int registers = 255;
  bool merges_in_cluster = false;

  [[nodiscard]] constexpr int shared_bytes(int stages) const { return fixed_bytes + stages * stage_bytes; }
};

// How a head of a cache reaches shared memory. The first two are for one that is contiguous and aligned.
enum class CachePath : uint8_t {
  kDirect,   // It has the multiplied type.
  kWidened,  // It is FP8, and is converted once it has arrived.
  kSingly
};

struct AttentionParams {
  AttentionCall call;
  int32_t tiles;
  // If there are several, and they are no cluster, the workspace gets each one's result: [token][query head][split]
  // logarithms of the denominator, to base 2, and then as many heads of floats.
  Divisor splits;
  int32_t stages;
  CachePath paths[2];
  bool merges_in_cluster;

  [[nodiscard]] TW_HOST_DEVICE bool leaves_partials() const { return splits > 1 && !merges_in_cluster; }
  [[nodiscard]] TW_HOST_DEVICE int query_heads() const { return call.heads * call.group; }
  [[nodiscard]] TW_HOST_DEVICE float* log_sums(int token, int head) const {
    return static_cast<float*>(call.workspace) + (token * query_heads() + head) * splits;
  }
  [[nodiscard]] TW_HOST_DEVICE float* partials(int token, int head) const {
    return log_sums(call.tokens, 0) + (token * query_heads() + head) * splits * call.spec.head_size;
  }
};

// For few rows a sequence, and for many. Each by ascending head size.
std::vector<FlashEntry> decode_entries();
std::vector<FlashEntry> prefill_entries();
// For any problem, without tensor cores. A tile is one row, and a block one warp.
const void* standard_attention_kernel();
// Its grid is (tokens x query heads).
const void* merge_splits_kernel();
inline constexpr int kMergeThreads = 128;

}  // namespace tw::gpu
