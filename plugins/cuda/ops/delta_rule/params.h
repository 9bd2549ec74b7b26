// What the delta rule's kernels share. A sequence's own length decides which of them takes it, so its bits never
// depend on the other sequences.
#pragma once

#include "common/ops/delta_rule.h"
#include "common/util/divisor.h"

namespace tw::gpu {

inline constexpr int kDeltaChunk = 32;        // Tokens. Shorter sequences go token by token.
inline constexpr int kChunkKeySize = 128;     // Smaller keys are padded to it.
inline constexpr int kChunkThreads = 128;     // That multiply, in both kernels that work on chunks.
inline constexpr int kMoverThreads = 64;      // The scan's others.
inline constexpr int kScanColumns = 64;       // Of the state, in a block of the scan.
inline constexpr int kStepBlockColumns = 32;  // The same for the kernel that goes token by token,
inline constexpr int kStepWarpRows = 32;      // whose warps each take so many rows.

// A prepared token is a row of five panels of FP16 values: its unit key and query, and its rows of two triangles.
inline constexpr int kPreparedPanelColumns = 64;
inline constexpr int kKeyColumn = 0;
inline constexpr int kQueryColumn = kChunkKeySize;
inline constexpr int kSolveColumn = 2 * kChunkKeySize;
inline constexpr int kScoreColumn = kSolveColumn + kDeltaChunk;
inline constexpr int kPreparedColumns = kScoreColumn + kDeltaChunk;
inline constexpr int kKeyHeadPanels = kSolveColumn / kPreparedPanelColumns;  // The last panel is the value head's own.

// A chunk in the shared memory of the scan, which has two.
struct ScanStage {
  alignas(128) uint16_t prepared[kDeltaChunk * kPreparedColumns];
  float decays[2][kDeltaChunk];  // Past the sequence's end, its last token's.
  // The values, which outputs replace. The padding spreads a warp's tokens over the banks.
  alignas(16) float tokens[kDeltaChunk][kScanColumns + 4];
};

struct DeltaParams {
  DeltaRuleCall call;
  bool has_chunks = false;
  Divisor group;       // Value heads of a key head.
  Divisor step_parts;  // Blocks of a head, where it goes token by token.

  static uint64_t workspace_size(const DeltaShape& shape, int64_t tokens) {
    return tokens * (panels(shape) * sizeof(uint16_t) * kPreparedPanelColumns + 2 * sizeof(float) * shape.heads);
  }

  [[nodiscard]] TW_HOST_DEVICE bool is_chunked(const Sequence& sequence) const {
    return has_chunks && sequence.tokens >= kDeltaChunk;
  }
  // The batch's tokens are cut into windows of a chunk's length. At most one chunked sequence starts in each.
  [[nodiscard]] TW_HOST_DEVICE int windows() const { return ceil_div(call.sequences.tokens, kDeltaChunk); }

  // The workspace has each panel for all tokens in turn, so a chunk's is contiguous.
  [[nodiscard]] TW_HOST_DEVICE uint16_t* panel(int head, int index, int token) const {
    const DeltaShape& shape = call.shape;
    return panel_row(index < kKeyHeadPanels ? group.quotient(head) * kKeyHeadPanels + index
                                            : shape.key_heads * kKeyHeadPanels + head,
                     token);
  }
  // For each token, the decay from its chunk's start through it (`which` 0), or from after it to its chunk's end (1).
  [[nodiscard]] TW_HOST_DEVICE float* decays(int head, int which) const {
    return reinterpret_cast<float*>(panel_row(panels(call.shape), 0)) +
           int64_t{2 * head + which} * call.sequences.tokens;
  }

 private:
  TW_HOST_DEVICE static int panels(const DeltaShape& shape) { return shape.key_heads * kKeyHeadPanels + shape.heads; }
  [[nodiscard]] TW_HOST_DEVICE uint16_t* panel_row(int64_t index, int token) const {
    return static_cast<uint16_t*>(call.workspace) + (index * call.sequences.tokens + token) * kPreparedPanelColumns;
  }
};

#ifdef __CUDACC__
// A block's sequence or window. Heads lie along x, so that neighbouring blocks read neighbouring memory.
__device__ __forceinline__ int outer_index() { return static_cast<int>(blockIdx.z * gridDim.y + blockIdx.y); }
#endif

// Token by token, for any call,
const void* delta_steps_entry();
// and for one of a 16-bit type with contiguous rows, aligned states, keys and queries, and no ragged edges.
const void* regular_delta_steps_entry(ValueType type);
// The part of each chunk's work that needs no state, for all chunks at once.
const void* delta_prepare_entry();
// Carries a state through a sequence's prepared chunks.
const void* delta_scan_entry();

}  // namespace tw::gpu
