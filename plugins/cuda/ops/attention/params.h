// The attention kernels' needs and their parameters.
#pragma once

#include <cuda.h>

#include <vector>

#include "cuda/ops/attention/lone_tile.h"
#include "cuda/ops/attention/queue.h"
#include "cuda/ops/attention/shares.h"

namespace tw::gpu {

inline constexpr int kMostClusterSplits = 8;

struct AttentionEntry {
  const char* name;
  const void* kernel;
  ComputeType type;  // Of the queries.
  int head_size;     // Smaller heads are padded with zeros, and so are smaller values.
  int value_size;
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
  bool takes_float8 = false;  // Only a contiguous FP8 cache, which it widens in registers.
  bool uses_tma = false;

  [[nodiscard]] constexpr int shared_bytes(int stages) const { return fixed_bytes + stages * stage_bytes; }
};

// How a cache's elements lie, for copies of eight of them at aligned addresses.
enum class CachePath : uint8_t {
  kContiguous,  // Or of 16 bytes.
  kChunked,     // A head is in contiguous pieces, as are the split layout's keys.
  kSideways,    // Neighbouring tokens are contiguous, as are its values. They are transposed once they have arrived.
  kSingly       // None of those.
};

// The results of the pieces of split tiles, in the workspace.
struct Partials {
  Piece* records = nullptr;   // Those pieces in any order, and others with one part.
  float* log_sums = nullptr;  // [slot][row], to base 2.
  float* sums = nullptr;      // [slot][row][size], normalised.
  int32_t slots = 0;          // And records.
  int32_t rows = 0;
  int32_t size = 0;  // The values', rounded up to a multiple of 4.
};

// Where a block's pieces come from.
enum class Dealing : uint8_t {
  kShares,
  kQueue,
  kLone  // The grid is (a head's clusters x heads, a cluster's blocks).
};

struct AttentionParams {
  AttentionCall call;
  Tiling tiling;
  Dealing dealing;
  CachePath paths[2];
  bool uses_tma;
  bool follows_decodes;  // The kernel before is this run's own, which has waited for the inputs.
  int32_t stages;
  int32_t prefetched_entries;  // Of the block table, from its start.
  LonePlan lone;
  SharePlan shares;
  QueuePlan queue;
  Partials partials;
};

// For an entry that `uses_tma`. A box of either map is 16 tokens x 64 elements of [block][head][position][element].
struct MappedAttentionParams : AttentionParams {
  CUtensorMap maps[2];
};

struct MergeParams {
  AttentionCall call;
  Partials lists[2];  // Of the kernel for few rows, and of the one for many.
  // These are of the first. A lone tile's parts follow from its length, and have no records.
  Tiling tiling;
  LonePlan lone;
  bool fills_keyless = false;  // The rows of sequences that attend to nothing, which take no share.
};

// For few rows a sequence, and for many. Each by ascending sizes.
std::vector<AttentionEntry> decode_entries();
std::vector<AttentionEntry> prefill_entries();
// For any problem, without tensor cores.
AttentionEntry standard_entry();

// One block, ahead of a kernel that takes its pieces from the queue.
const void* order_queue_kernel();
inline constexpr int kOrderThreads = 32 * QueueCandidate::kCount;
// A warp for each sequence, as far as the grid reaches.
const void* count_skipped_kernel();
inline constexpr int kCountThreads = 128;
// A block for each record of either list.
const void* merge_parts_kernel();
inline constexpr int kMostMergeThreads = 512;

}  // namespace tw::gpu
