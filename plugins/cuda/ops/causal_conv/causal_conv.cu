// The causal convolution. A thread slides along the tokens of eight channels.
//
// Only a sequence's first W - 1 tokens read its state. One block takes those and then writes the new state, so nothing
// races with it. The other blocks each take a stretch of the batch's tokens, less those, and read x alone.
#include "common/ops/causal_conv.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kStretchTokens = 16;

__device__ __forceinline__ void start_sequence(const CausalConvCall& call, int index, int channel) {
  const Sequence sequence = call.sequences.at(index);
  if (sequence.is_skipped && channel == 0) call.sequences.skipped.increment();
  if (sequence.tokens == 0) return;
  // A decode is all latency, and would wait for these one after the other.
#pragma unroll 1
  for (int row = 0; row < call.taps - 1; ++row) prefetch_to_l1(call.states.of(sequence).pointer(row, channel));
  prefetch_to_l1(call.x.pointer(sequence.first, channel));
  ConvWindow window(call, channel);
  window.read_state(sequence);
  window.slide(sequence.first, sequence.first + min_of(sequence.tokens, call.taps - 1));
  if (sequence.tokens >= call.taps) window.read_before(sequence.first + sequence.tokens);
  window.write_state(sequence);
}

// By a whole warp, whose lanes each look up one token. Bit i is set if token `first` + i has all its inputs in x.
__device__ __forceinline__ uint32_t inner_tokens(const CausalConvCall& call, int first) {
  const int token = first + lane_index();
  const Sequence sequence = call.sequences.around(token);
  const int place = token - sequence.first;
  return lanes_where(lane_index() < kStretchTokens && place >= call.taps - 1 && place < sequence.tokens);
}

__device__ __forceinline__ void continue_sequences(const CausalConvCall& call, int first, uint32_t tokens,
                                                   int channel) {
  ConvWindow window(call, channel);
  // The tokens that start a sequence leave a gap, so a run of bits lies within one sequence.
  while (tokens != 0) {
    const int begin = __ffs(static_cast<int>(tokens)) - 1;
    const int end = begin + __ffs(static_cast<int>(~(tokens >> begin))) - 1;
    window.read_before(first + begin);
    window.slide(first + begin, first + end);
    tokens &= ~0U << end;
  }
}

__global__ void __launch_bounds__(kThreads) causal_conv(const __grid_constant__ CausalConvCall call) {
  const auto block = static_cast<int>(blockIdx.x);
  const int channel = (static_cast<int>(blockIdx.y) * kThreads + thread_index()) * kOctet;
  // A model reads the filter once in a step, so it is in no cache.
  if (channel < call.channels) prefetch_to_l2(call.weight.pointer(channel, 0));
  wait_for_predecessor();
  admit_successor();
  if (block < call.sequences.count) {
    if (channel < call.channels) start_sequence(call, block, channel);
    return;
  }
  const int first = (block - call.sequences.count) * kStretchTokens;
  const uint32_t tokens = inner_tokens(call, first);
  if (tokens != 0 && channel < call.channels) continue_sequences(call, first, tokens, channel);
}

void launch(const KernelSet& kernels, const CausalConvCall& call) {
  const Sequences& sequences = call.sequences;
  const int stretches = sequences.tokens < call.taps ? 0 : ceil_div(sequences.tokens, kStretchTokens);
  kernels.launch(entry_of(causal_conv),
                 {.grid_x = sequences.count + stretches,
                  .grid_y = ceil_div(call.channels, kThreads * kOctet),
                  .threads = kThreads,
                  .overlap = call.overlap,
                  .stream = call.stream},
                 &call);
}

}  // namespace

std::unique_ptr<PlanOf<CausalConvCall>> make_plan(const CausalConvSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("causal_conv", device, {entry_of(causal_conv)}, launch);
}

}  // namespace tw::gpu
