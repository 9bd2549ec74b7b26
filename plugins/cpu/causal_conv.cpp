// The causal convolution. A task takes some channels of one sequence.
#include "common/ops/causal_conv.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kTaskChannels = 256;

void run_causal_conv(const CausalConvCall& call, ThreadPool& pool) {
  const int64_t parts = ceil_div(call.channels, kTaskChannels);
  pool.for_each(call.sequences.count * parts, [&](int64_t task) {
    const Sequence sequence = call.sequences.at(static_cast<int>(task / parts));
    const int first = static_cast<int>(task % parts) * kTaskChannels;
    if (sequence.is_skipped && first == 0) call.sequences.skipped.increment();
    if (sequence.tokens == 0) return;
    for (int channel = first; channel < min_of(first + kTaskChannels, call.channels); channel += kOctet) {
      ConvWindow window(call, channel);
      window.read_state(sequence);
      window.slide(sequence.first, sequence.first + sequence.tokens);
      window.write_state(sequence);
    }
  });
}

}  // namespace

std::unique_ptr<PlanOf<CausalConvCall>> make_plan(const CausalConvSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("causal_conv", run_causal_conv, pool);
}

}  // namespace tw::cpu
