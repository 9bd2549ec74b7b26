// The heads' norms, the rotary embedding and the cache write. A warp takes one head of one token, and holds it in
// registers. A decode step is all latency, so there are two rounds of loads: all that needs no position, then the
// angles.
#include <algorithm>

#include "common/ops/rotary_write.h"
#include "common/util/range.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpElements = 2 * kWarpThreads;

struct Params {
  RotaryWriteCall call;
  int32_t first_head;
};

// The grid is (tokens, groups of heads). Each lane has up to `kPairs` pairs.
template <int kPairs>
__global__ void __launch_bounds__(kWarps* kWarpThreads) rotary_write(const __grid_constant__ Params p) {
  const int index = p.first_head + static_cast<int>(blockIdx.y) * kWarps + warp_index();
  WrittenHead head(p.call, static_cast<int>(blockIdx.x), min_of(index, p.call.heads() - 1));
  const auto pair = [](int i) { return i * kWarpThreads + lane_index(); };
  // A model reads a norm's weight once in a step, so it is in no cache.
  if (head.norm().exists() && lane_index() * kOctet < 2 * head.pairs() - 1)
    prefetch_to_l2(head.norm().weight.pointer(0, lane_index() * kOctet));
  wait_for_predecessor();
  admit_successor();
  if (index >= p.call.heads()) return;

  head.read_indices();
  PairOperands operands[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i) operands[i] = head.fetch(pair(i));
#pragma unroll
  for (int i = 0; i < kPairs; ++i) head.fetch_angle(pair(i), operands[i]);
  if (!head.admits(lane_index() == 0)) return;
  float squares = 0;
  if (head.norm().exists()) {
#pragma unroll
    for (const PairOperands& each : operands) squares += each.squares();
    squares = warp_sum(squares);
  }
#pragma unroll
  for (int i = 0; i < kPairs; ++i) head.finish(pair(i), operands[i], squares);
}

const void* entry_for(int head_size) {
  if (head_size <= 2 * kWarpElements) return entry_of(rotary_write<2>);
  return entry_of(head_size <= 4 * kWarpElements ? rotary_write<4> : rotary_write<kMaxWrittenHead / kWarpElements>);
}

void launch(const KernelSet& kernels, const RotaryWriteCall& call) {
  const void* entry = entry_for(std::max(call.write.sides[0].cache.head_size, call.write.sides[1].cache.head_size));
  for_each_range(call.heads(), kMaxGridZ * kWarps, [&](Range heads) {
    const Params params{call, heads.first};
    kernels.launch(entry,
                   {.grid_x = call.write.tokens,
                    .grid_y = ceil_div(heads.count, kWarps),
                    .threads = kWarps * kWarpThreads,
                    .overlap = call.overlap,
                    .stream = call.stream},
                   &params);
  });
}

}  // namespace

std::unique_ptr<PlanOf<RotaryWriteCall>> make_plan(const RotaryWriteSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("rotary_write", device, {entry_for(1), entry_for(4 * kWarpElements), entry_for(kMaxWrittenHead)},
                       launch);
}

}  // namespace tw::gpu
