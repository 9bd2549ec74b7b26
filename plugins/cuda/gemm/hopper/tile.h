// What is fixed when a wgmma kernel is compiled: one row of a plugin's manifest.
#pragma once

#include "common/weight_types/weight_layout.h"
#include "cuda/gemm/shared/chunk_layout.h"

namespace tw::gpu {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = 128;
inline constexpr int kMostWidths = 7;

struct WgmmaTile {
  WeightType weight;
  ComputeType compute;
  int tokens;                // The N of the MMA.
  int groups;                // Warpgroups that multiply, a slab each in every stage.
  int resident = 1;          // Thread blocks whose registers fit on one SM.
  int registers = 0;         // What a consumer thread grows to, at the others' cost; 0 if the even share is enough.
  bool looks_ahead = false;  // Starts to decode the next stage before this one's MMAs have ended.
  bool by_warps = false;     // Multiplies with mma.sync, which takes fewer registers.
  // If not 0, one kernel serves any number of warpgroups from this to `groups`, so that a layer's blocks can come out
  // even with the SMs.
  int fewest_groups = 0;
  // A kernel for experts has a main loop for each of these numbers of tokens, which rise to `tokens`.
  int widths[kMostWidths] = {};

  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_grouped() const { return widths[0] != 0; }
  // Of the narrowest loop for so many tokens.
  [[nodiscard]] TW_HOST_DEVICE constexpr int width_index(int count) const {
    int index = 0;
    TW_UNROLL
    for (const int width : widths) index += width != 0 && width < count ? 1 : 0;
    return index;
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr WgmmaTile with_tokens(int count) const {
    WgmmaTile own = *this;
    own.tokens = count;
    return own;
  }
  [[nodiscard]] constexpr WgmmaTile with_groups(int count) const {
    WgmmaTile own = *this;
    own.groups = count;
    return own;
  }

  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_dense() const { return tw::is_dense(weight); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_a8() const { return is_quantized(compute); }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool is_fp8() const { return compute == ComputeType::kFp8; }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool needs_bounds() const { return is_a8() || info_of(weight).has_row_scales; }
  [[nodiscard]] TW_HOST_DEVICE constexpr bool takes_ortho() const {
    return info_of(weight).takes_ortho && !is_grouped();
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr int consumer_warps() const { return groups * kGroupWarps; }
  // Two warps that load follow, and perhaps one that stores. Only whole warpgroups can give registers away.
  [[nodiscard]] TW_HOST_DEVICE constexpr int threads() const {
    const int copiers = stages_output() ? 96 : 64;
    return groups * kGroupThreads + (registers != 0 ? kGroupThreads : copiers);
  }
  [[nodiscard]] TW_HOST_DEVICE constexpr int producer_registers() const { return groups == 2 ? 40 : 32; }
  // A slab's x, in 16-bit elements or pairs of bytes.
  [[nodiscard]] TW_HOST_DEVICE constexpr int x_columns() const { return slab_columns(weight) / (is_a8() ? 2 : 1); }
  [[nodiscard]] TW_HOST_DEVICE constexpr int panels() const { return x_columns() / kPanelColumns; }
  [[nodiscard]] TW_HOST_DEVICE constexpr int x_slab_bytes() const { return tokens * x_columns() * 2; }
  [[nodiscard]] constexpr int x_scale_bytes() const { return is_fp8() ? tokens * 4 : 0; }
  // Of each warp's scratch for Ortho patches. The largest x leaves no room: those patches use the ring.
  [[nodiscard]] TW_HOST_DEVICE constexpr int patch_bytes() const {
    return !takes_ortho() || x_slab_bytes() >= 64 << 10 ? 0 : 2048;
  }
  // Whether a slab's 16-bit patches are all made before its first MMA: later they would keep the next ones waiting.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool patches_at_once() const { return tokens >= 64 && !looks_ahead; }
  // Whether it has loops that multiply Ortho entries by the tokens directly.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool can_sum_entries() const {
    return tokens == 8 && takes_ortho() && !is_a8();
  }
  // Of the ring, for a tile's 16-bit output: each warpgroup's fills one panel of x.
  [[nodiscard]] TW_HOST_DEVICE constexpr int staged_stages() const { return ceil_div(groups, panels()); }
  [[nodiscard]] TW_HOST_DEVICE constexpr int token_chunks() const { return tokens / kChunkTokens; }
  // The tokens of the last tile if it is copied as an edge, a panel at a time, or else 0. With fewer than 16 missing,
  // one copy that makes them up is quicker.
  [[nodiscard]] constexpr int edge_tokens(int m) const { return m % tokens + 16 <= tokens ? m % tokens : 0; }
  // Whether x is enough of the traffic for multicast to be worth a try.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool can_share() const { return tokens >= 128 && !is_grouped(); }
  // Whether its output is so small that a light epilogue can take it straight from the accumulators.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool finishes_in_pairs() const { return tokens <= 16; }
  // Whether it is bound by memory, and so gains from weights that are in L2 already.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool can_fetch_idly() const { return tokens <= 32; }
  // Whether a plain epilogue has paths of its own. The light one is quicker, but mode a8 has no time to prepare it.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool has_plain_paths() const { return !finishes_in_pairs() || is_a8(); }
  // Whether an output is large enough for the copy engine to be quicker than stores from registers.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool stages_output() const { return tokens >= 64 && !is_grouped(); }
  // Whether it is large enough for a regular epilogue to be worth code of its own.
  [[nodiscard]] TW_HOST_DEVICE constexpr bool finishes_in_lines() const { return tokens >= 128; }
};

}  // namespace tw::gpu
