// The kernels of the epilogue alone and of its backward pass. A thread has one octet of columns.
#pragma once

#include "common/ops/epilogue_alone.h"
#include "common/ops/epilogue_backward.h"

namespace tw::gpu {

inline constexpr int kEpilogueThreads = 256;
// Of a thread. Whole octets take theirs at once. Ragged ones take them in turn, and eight apart, which gives them all
// one alignment.
inline constexpr int kWholeRows = 2;
inline constexpr int kRaggedRows = 8;

// The grid is (blocks along a row x blocks down the rows, 1, batches).
struct EpilogueParams {
  EpilogueCall call;
  int32_t octet_shift;  // 2^this neighbouring threads lie along a row.
  int32_t blocks_along;
  bool has_heads;  // Whether a row starts with the few columns that lie before its first 16-byte boundary.
};

// The grid is (blocks along a row, shares of a group's rows, groups). The workspace gets [group][column][share] sums.
struct BackwardParams {
  EpilogueBackwardCall call;
  int32_t first_group;
  int32_t octet_shift;
  int32_t shares;
  int32_t share_rows;
};

const void* epilogue_kernel(bool gated, bool whole_octets);
const void* backward_columns_kernel(bool gated, bool whole_octets);
// The grid is (blocks of a warp for each element, 1, groups).
const void* bias_sums_kernel();
// The grid is (rows, 1, groups).
const void* backward_rows_kernel();

}  // namespace tw::gpu
