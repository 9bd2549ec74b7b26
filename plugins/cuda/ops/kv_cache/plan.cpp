#include <algorithm>

#include "common/util/range.h"
#include "cuda/copy/ragged_atom.h"
#include "cuda/ops/kv_cache/kv_write.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kMostScatteredTokens = 512;  // More are taken to be a prompt's, with neighbouring slots.
constexpr int kPromptShift = 4;
constexpr int kBusyThreads = 1 << 15;  // Fewer are dealt out in small blocks, so that they reach all SMs.
constexpr int kSmallBlock = 64;

// In the split layout a block's tokens lie side by side, so a value's elements all fall into different sectors.
// Neighbouring threads then take neighbouring tokens of a prompt, whose stores fill those sectors. Of scattered tokens
// they take neighbouring elements, whose sectors at least share a cache line.
void launch(const KernelSet& kernels, const KvWriteCall& call) {
  const KvCache& values = call.sides[1].cache;
  const bool side_by_side = values.position_stride == 1;
  const bool is_prompt = call.tokens > kMostScatteredTokens;
  const int head_size = std::max(call.sides[0].cache.head_size, values.head_size);
  KvWriteParams params{.token_shift = side_by_side && is_prompt ? kPromptShift : 0,
                       .head_runs = ceil_div(head_size, run_length(call.conversion.from_size, call.conversion.to_size)),
                       .deals_values = side_by_side && !is_prompt,
                       .call = call};
  const int runs = call.heads * params.head_runs;
  const int group_threads = runs << params.token_shift;
  const int threads = std::min(int64_t{runs} * call.tokens < kBusyThreads ? kSmallBlock : kMaxKvWriteThreads,
                               round_up(group_threads, 32));
  for_each_range(ceil_div(call.tokens, 1 << params.token_shift), kMaxGridZ, [&](Range groups) {
    params.first_token = groups.first << params.token_shift;
    kernels.launch(kv_write_kernel(call.conversion),
                   {.grid_x = ceil_div(group_threads, threads),
                    .grid_y = groups.count,
                    .threads = threads,
                    .overlap = call.overlap,
                    .stream = call.stream},
                   &params);
  });
}

}  // namespace

std::unique_ptr<PlanOf<KvWriteCall>> make_plan(const KvWriteSpec& /*spec*/, const GpuDevice& device) {
  std::vector<const void*> entries;
  for (const uint8_t from_size : {2, 4}) {
    for (const uint8_t to_size : {1, 2, 4}) entries.push_back(kv_write_kernel({{from_size, to_size}}));
  }
  return plan_launches("kv_write", device, entries, launch);
}

}  // namespace tw::gpu
