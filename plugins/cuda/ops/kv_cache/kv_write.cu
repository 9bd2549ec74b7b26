// Writes new tokens' keys and values into their slots of a paged cache, and converts them to its type. Every layout of
// a cache is a set of strides, so one kernel serves them all.
#include "cuda/copy/ragged_atom.h"
#include "cuda/ops/kv_cache/kv_write.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {
namespace {

// A thread's elements of one head.
struct Share {
  int first;
  int step;
  int count;
};

template <typename From, typename To, int kCount = run_length(sizeof(From), sizeof(To))>
__global__ void __launch_bounds__(kMaxKvWriteThreads) write_kv(const __grid_constant__ KvWriteParams p) {
  using Loaded = RaggedAtom<From, kCount>;
  using Stored = RaggedAtom<To, kCount>;
  const KvWriteCall& call = p.call;
  const auto token =
      static_cast<int>(p.first_token + (blockIdx.y << p.token_shift) + (threadIdx.x & ((1 << p.token_shift) - 1)));
  const auto run = static_cast<int>((blockIdx.x * blockDim.x + threadIdx.x) >> p.token_shift);
  const int head = quotient(run, p.head_runs);
  const int own = run - head * p.head_runs;
  Share shares[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) shares[i] = {own * kCount, 1, call.sides[i].cache.head_size - own * kCount};
  if (p.deals_values)
    shares[1] = {own, p.head_runs, quotient(call.sides[1].cache.head_size - own + p.head_runs - 1, p.head_runs)};
  wait_for_predecessor();
  admit_successor();
  if (token >= call.tokens || head >= call.heads) return;

  // Few tokens are all latency, so nothing waits for the slot that need not.
  const int64_t slot = call.slots.at(token);
  typename Loaded::Value values[2];
  float scales[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const KvSide& side = call.sides[i];
    values[i] = Loaded::load(static_cast<const From*>(side.source) + side.source_offset(token, head, shares[i].first),
                             side.element_stride * shares[i].step, shares[i].count);
    scales[i] = sizeof(To) == 1 ? side.cache.scale(head) : 1;
  }
  if (!call.admits(slot, run == 0)) return;
  const auto block = static_cast<int64_t>(static_cast<uint64_t>(slot) / static_cast<uint32_t>(call.block_size));
  const auto position = static_cast<int>(slot - block * call.block_size);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const KvCache& cache = call.sides[i].cache;
    Stored::store(static_cast<To*>(cache.data) + cache.offset(block, position, head, shares[i].first),
                  cache.element_stride * shares[i].step, shares[i].count,
                  Stored::template convert<From>(values[i], call.conversion, scales[i]));
  }
}

}  // namespace

const void* kv_write_kernel(CacheConversion conversion) {
  return conversion.visit_words([]<typename From, typename To>(From /*from*/, To /*to*/) {
    return reinterpret_cast<const void*>(write_kv<From, To>);
  });
}

}  // namespace tw::gpu
