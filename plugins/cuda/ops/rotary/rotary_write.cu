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

// What two of a head's elements need, on its way from memory. A pair past the head is zeros.
class Pair {
 public:
  __device__ __forceinline__ void fetch(const WrittenHead& head, int index) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int at = head.element(index, i);
      if (at >= head.size) continue;
      values_[i] = PendingFloat(head.x, head.start + at * head.x.column_stride);
      if (head.norm.exists()) gains_[i] = PendingFloat(head.norm.weight, at * head.norm.weight.column_stride);
    }
  }

  __device__ __forceinline__ void fetch_angle(const WrittenHead& head, int index) {
    if (!head.turns(index)) return;
    cosine_ = RotaryCall::entry(head.call.rotary.cosines, head.position, index);
    sine_ = RotaryCall::entry(head.call.rotary.sines, head.position, index);
  }

  [[nodiscard]] __device__ __forceinline__ float squares() const {
    return fmaf(values_[0].get(), values_[0].get(), values_[1].get() * values_[1].get());
  }

  // `factor` is the norm's.
  __device__ __forceinline__ void finish(const WrittenHead& head, int index, float factor) const {
    float values[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      values[i] = head.norm.exists() ? values_[i].get() * factor * gains_[i].get() : values_[i].get();
    if (head.turns(index)) turn_pair(values, cosine_.get(), sine_.get());
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (head.element(index, i) < head.size) head.store(head.element(index, i), values[i]);
    }
  }

 private:
  PendingFloat values_[2];
  PendingFloat gains_[2];
  PendingFloat cosine_;
  PendingFloat sine_;
};

// The grid is (tokens, groups of heads). Each lane has up to `kPairs` pairs.
template <int kPairs>
__global__ void __launch_bounds__(kWarps* kWarpThreads) rotary_write(const __grid_constant__ Params p) {
  const int index = p.first_head + static_cast<int>(blockIdx.y) * kWarps + warp_index();
  WrittenHead head(p.call, static_cast<int>(blockIdx.x), min_of(index, p.call.heads() - 1));
  const auto own = [](int i) { return i * kWarpThreads + lane_index(); };
  // A model reads a norm's weight once in a step, so it is in no cache.
  if (head.norm.exists() && lane_index() * kOctet < head.size)
    prefetch_to_l2(head.norm.weight.pointer(0, lane_index() * kOctet));
  wait_for_predecessor();
  admit_successor();
  if (index >= p.call.heads()) return;

  head.read_indices();
  Pair pairs[kPairs];
#pragma unroll
  for (int i = 0; i < kPairs; ++i) pairs[i].fetch(head, own(i));
#pragma unroll
  for (int i = 0; i < kPairs; ++i) pairs[i].fetch_angle(head, own(i));
  if (!head.admits(lane_index() == 0)) return;
  float factor = 1;
  if (head.norm.exists()) {
    float squares = 0;
#pragma unroll
    for (const Pair& pair : pairs) squares += pair.squares();
    factor = inverse_rms(warp_sum(squares), head.size, head.norm.epsilon);
  }
#pragma unroll
  for (int i = 0; i < kPairs; ++i) pairs[i].finish(head, own(i), factor);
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
