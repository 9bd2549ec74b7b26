// The small kernels around the experts' grouped products, and their parameters.
#pragma once

#include "common/ops/moe.h"
#include "common/util/divisor.h"
#include "cuda/gemm/shared/grouped_work.h"
#include "cuda/ops/linear/staging.h"

namespace tw::gpu {

// A route is one choice of one token. The first blocks each write a product's tile list, and the others each sort
// `routes_each` routes. A block has a thread for each expert and for each of those routes.
struct SortParams {
  static constexpr int kLists = 2;

  ExpertIds ids;
  int32_t first_token = 0;
  int32_t routes = 0;
  int32_t routes_each = 0;
  int32_t experts = 0;
  Divisor top_k;
  int32_t* places = nullptr;  // Where each route has been sorted to, or -1.
  SortedRow* sorted = nullptr;
  TileList lists[kLists];
  Counter skipped;
  // If `sorted_x` has data, it gets the routes' rows of x as they are, and zeros after them.
  Matrix x;
  Matrix sorted_x;
  int32_t x_octets = 0;
  Divisor sorted_octets;
};

// The first block writes the tile list of some rows, and the others say whose those rows are. A block has a thread for
// each offset but the first.
struct OffsetsParams {
  GroupedLinearCall call;
  Range rows{0, 0};
  SortedRow* sorted = nullptr;
  TileList list;
};

inline constexpr int kCombineThreads = 128;

// The grid is (tokens, blocks that have a thread for each octet of a token).
struct CombineParams {
  MoeCall call;
  int32_t first_token = 0;
  const int32_t* places = nullptr;
  Matrix results;  // Sorted.
  LoneToken lone;  // It has no places, and no sort has counted its ids.
};

const void* sort_kernel();
const void* offsets_kernel();
const void* combine_kernel();

}  // namespace tw::gpu
