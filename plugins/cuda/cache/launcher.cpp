#include <algorithm>
#include <bit>

#include "cuda/cache/kv_write.h"
#include "cuda/copy/ragged_atom.h"
#include "cuda/plugin/launchers.h"

namespace tw::gpu {
namespace {

// Where a block's tokens lie side by side, neighbouring threads take neighbouring tokens. If those have neighbouring
// slots, as a prompt's have, their stores fill whole sectors.
int token_shift(const KvWriteCall& call) {
  constexpr int kTogether = 16;
  const bool by_tokens = call.sides[1].cache.position_stride == 1;
  if (getenv("XT")) return by_tokens && call.tokens >= atoi(getenv("XT")) ? 4 : 0;
  return by_tokens ? std::bit_width(static_cast<unsigned>(std::min(call.tokens, kTogether))) - 1 : 0;
}

}  // namespace

KvWriteLauncher::KvWriteLauncher(const GpuDevice& device) {
  for (const uint8_t from_size : {2, 4}) {
    for (const uint8_t to_size : {1, 2, 4}) {
      const void* entry = kv_write_kernel({{from_size, to_size}});
      kernels_.try_emplace(entry, device, entry, 0);
    }
  }
}

void KvWriteLauncher::operator()(const KvWriteCall& call) const {
  constexpr int kBusyThreads = 1 << 15;  // Fewer are dealt out in small blocks, so that they reach all SMs.
  const int head_size = std::max(call.sides[0].cache.head_size, call.sides[1].cache.head_size);
  KvWriteParams params{.token_shift = token_shift(call),
                       .head_runs = ceil_div(head_size, run_length(call.conversion.from_size, call.conversion.to_size)),
                       .call = call};
  const int runs = call.heads * params.head_runs;
  const int group_threads = runs << params.token_shift;
  const int threads = std::min(
      int64_t{runs} * call.tokens < kBusyThreads ? (getenv("XS") ? atoi(getenv("XS")) : 64) : kMaxKvWriteThreads,
      round_up(group_threads, 32));
  const Kernel& kernel = kernels_.at(kv_write_kernel(call.conversion));
  for_each_range(ceil_div(call.tokens, 1 << params.token_shift), kMaxGridZ, [&](Range groups) {
    params.first_token = groups.first << params.token_shift;
    kernel.launch({.grid_x = ceil_div(group_threads, threads),
                   .grid_y = groups.count,
                   .threads = threads,
                   .overlap = call.overlap,
                   .stream = call.stream},
                  &params);
  });
}

}  // namespace tw::gpu
