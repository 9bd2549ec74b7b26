// Sorts routes by expert, in one launch. Every block counts all routes for itself, which is quicker than waiting for
// another's counts, and so knows where its own belong. Their order within an expert is left to chance: a row's product
// has the same bits wherever the row lies.
#include "cuda/ops/moe/kernels.h"
#include "cuda/ops/moe/list_writer.cuh"

namespace tw::gpu {
namespace {

constexpr int kInFlight = 4;

// Ids that add nothing count as one further expert, so that every sorted row is written.
struct Counts {
  int earlier[kMaxExperts + 1];  // Routes before this block's. Later, the next free place.
  int others[kMaxExperts + 1];
};

__device__ __forceinline__ int token_of(const SortParams& p, int route) {
  return p.first_token + p.top_k.quotient(route);
}
__device__ __forceinline__ int64_t id_of(const SortParams& p, int route) {
  return p.ids.at(token_of(p, route), p.top_k.remainder(route));
}
__device__ __forceinline__ int bucket_of(const SortParams& p, int64_t id) {
  return id >= 0 && id < p.experts ? static_cast<int>(id) : p.experts;
}

__device__ void count_routes(const SortParams& p, int first_own, Counts& counts) {
  const auto threads = static_cast<int>(blockDim.x);
  for (int first = thread_index(); first < p.routes; first += kInFlight * threads) {
    int64_t ids[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) ids[i] = id_of(p, min_of(first + i * threads, p.routes - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int route = first + i * threads;
      if (route < p.routes) atomicAdd((route < first_own ? counts.earlier : counts.others) + bucket_of(p, ids[i]), 1);
    }
  }
}

__device__ __forceinline__ const Words4* octet_of(const Matrix& matrix, int64_t row, int octet) {
  return reinterpret_cast<const Words4*>(static_cast<const uint16_t*>(matrix.data) + row * matrix.row_stride) + octet;
}

// x arrives while the routes are counted.
__device__ void prefetch_rows(const SortParams& p, Range own) {
  const int route = p.sorted_octets.quotient(thread_index() * kOctet);
  const int octet = p.sorted_octets.remainder(thread_index() * kOctet);
  if (route < own.count && octet < p.x_octets) prefetch_to_l1(octet_of(p.x, token_of(p, own.first + route), octet));
}

__device__ void copy_rows(const SortParams& p, Range own, const int* places) {
  const auto threads = static_cast<int>(blockDim.x);
  for (int first = thread_index(); first < own.count * p.sorted_octets; first += kInFlight * threads) {
    Words4 words[kInFlight] = {};
    const Words4* to[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int route = p.sorted_octets.quotient(first + i * threads);
      const int octet = p.sorted_octets.remainder(first + i * threads);
      if (route >= own.count || places[route] < 0) continue;
      to[i] = octet_of(p.sorted_x, places[route], octet);
      if (octet < p.x_octets) words[i] = load_words(octet_of(p.x, token_of(p, own.first + route), octet));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (to[i] != nullptr) store_words(const_cast<Words4*>(to[i]), words[i]);
    }
  }
}

// Returns its place, or -1.
__device__ int sort_route(const SortParams& p, int route, Counts& counts) {
  const int64_t id = id_of(p, route);
  const int bucket = bucket_of(p, id);
  const int place = atomicAdd(&counts.earlier[bucket], 1);
  const bool adds = bucket < p.experts;
  p.sorted[place] = {token_of(p, route), adds ? bucket : -1};
  p.places[route] = adds ? place : -1;
  if (id >= p.experts) p.skipped.increment();
  return adds ? place : -1;
}

__global__ void __launch_bounds__(kMaxBlockThreads) sort_routes(const __grid_constant__ SortParams p) {
  __shared__ Counts counts;
  __shared__ int places[kMaxBlockThreads];
  const int thread = thread_index();
  const int block = static_cast<int>(blockIdx.x) - SortParams::kLists;
  const int first = max(block, 0) * p.routes_each;
  const Range own{first, block < 0 ? 0 : min_of(p.routes_each, p.routes - first)};
  for (int i = thread; i <= p.experts; i += static_cast<int>(blockDim.x)) counts.earlier[i] = counts.others[i] = 0;
  __syncthreads();
  wait_for_predecessor();
  admit_successor();
  if (p.sorted_x.data != nullptr) prefetch_rows(p, own);
  count_routes(p, first, counts);
  __syncthreads();
  const int count = thread < p.experts ? counts.earlier[thread] + counts.others[thread] : 0;
  const int end = block_scan(count, [](int a, int b) { return a + b; });
  if (block < 0) {
    write_list(p.lists[blockIdx.x], {end - count, count});
    return;
  }
  if (thread < p.experts) counts.earlier[thread] += end - count;
  if (thread == p.experts - 1) counts.earlier[p.experts] += end;
  __syncthreads();
  if (thread < own.count) places[thread] = sort_route(p, first + thread, counts);
  if (p.sorted_x.data == nullptr) return;
  __syncthreads();
  copy_rows(p, own, places);
}

}  // namespace

const void* sort_kernel() { return entry_of(sort_routes); }

}  // namespace tw::gpu
