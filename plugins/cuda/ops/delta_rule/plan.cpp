// The plan of the gated delta rule. Lengths are known only on the device, so a batch that could have a long sequence
// launches all three kernels, and each passes over the sequences that are not its own.
#include "cuda/ops/delta_rule/params.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

bool is_regular(const DeltaRuleCall& call) {
  return call.shape.key_size % kStepWarpRows == 0 && call.shape.value_size % kStepBlockColumns == 0 &&
         call.states.first.vectorizable && call.query.vectorizable && call.key.vectorizable &&
         call.query.type != ValueType::kF32 && call.value.column_stride == 1 && call.y.column_stride == 1;
}

constexpr int kScanBytes = 2 * sizeof(ScanStage);

void launch_all(const KernelSet& kernels, const Kernel& scan, const DeltaParams& params, bool can_overlap) {
  const DeltaRuleCall& call = params.call;
  const DeltaShape& shape = call.shape;
  const auto grid = [&](int inner, int outer, int threads, bool overlap, int shared_bytes = 0) -> Launch {
    const int layers = ceil_div(outer, kMaxGridZ);
    return {.grid_x = inner,
            .grid_y = ceil_div(outer, layers),
            .grid_z = layers,
            .threads = threads,
            .shared_bytes = shared_bytes,
            .overlap = overlap && can_overlap,
            .stream = call.stream};
  };
  kernels.launch(is_regular(call) ? regular_delta_steps_entry(call.query.type) : delta_steps_entry(),
                 grid(shape.heads * params.step_parts, call.sequences.count, threads_for(shape.key_size), call.overlap),
                 &params);
  if (!params.has_chunks) return;
  kernels.launch(delta_prepare_entry(), grid(shape.key_heads, params.windows(), kChunkThreads, true), &params);
  scan.launch(grid(shape.heads * ceil_div(shape.value_size, kScanColumns),
                   min_of(call.sequences.count, params.windows()), kChunkThreads + kMoverThreads, true, kScanBytes),
              &params);
}

}  // namespace

std::unique_ptr<PlanOf<DeltaRuleCall>> make_plan(const DeltaRuleSpec& spec, const GpuDevice& device) {
  const bool may_chunk = !spec.batch_invariant && spec.type != ValueType::kF32 &&
                         spec.shape.key_size <= kChunkKeySize && spec.max_tokens >= kDeltaChunk;
  const KernelSet kernels(device, {delta_steps_entry(), regular_delta_steps_entry(spec.type), delta_prepare_entry()});
  const Kernel scan(device, delta_scan_entry(), kScanBytes);
  const auto run = [&device, kernels, scan, may_chunk](const DeltaRuleCall& call, tw_error* error) {
    return device.enter(error, [&] {
      launch_all(kernels, scan,
                 {call, may_chunk && call.sequences.tokens >= kDeltaChunk, call.shape.group(),
                  ceil_div(call.shape.value_size, kStepBlockColumns)},
                 device.architecture().has(Feature::kDependentLaunch));
    });
  };
  return make_simple_plan<DeltaRuleCall>(may_chunk ? "delta_rule_chunks" : "delta_rule", run,
                                         may_chunk ? DeltaParams::workspace_size(spec.shape, spec.max_tokens) : 0);
}

}  // namespace tw::gpu
