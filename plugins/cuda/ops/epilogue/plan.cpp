#include <algorithm>
#include <bit>

#include "common/util/range.h"
#include "cuda/ops/epilogue/alone.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kWarp = 32;
constexpr int kBackwardBlocks = 1024;  // Enough for any GPU. A fixed number gives every GPU the same sums.
constexpr int kLeastOwnRows = 4;
constexpr int kShareFloats = kBackwardBlocks * 2 * kWarp * kOctet;  // The sums of so many blocks, if gated.

int shift_for(int octets, int most) {
  return std::countr_zero(std::bit_ceil(static_cast<unsigned>(std::min(octets, most))));
}

void launch(const KernelSet& kernels, const EpilogueCall& call) {
  const Epilogue& e = call.epilogue;
  // A byte of a bit mask needs one thread for all its columns.
  const bool has_heads = (!e.y.vectorizable || !call.x.vectorizable) && e.y.column_stride == 1 && !e.mask.one_bit;
  const int octets = ceil_div(e.columns + (has_heads ? kOctet - 1 : 0), kOctet);
  const int shift = shift_for(octets, kEpilogueThreads);
  const bool whole = call.has_whole_octets();
  const int threads_down =
      whole ? ceil_div(e.rows, kWholeRows) : std::min(e.rows, ceil_div(e.rows, kOctet * kRaggedRows) * kOctet);
  EpilogueParams params{call, shift, ceil_div(octets, 1 << shift), has_heads};
  for_each_range(call.batches, kMaxGridZ, [&](Range batches) {
    params.call.x = call.x.of_batch(batches.first);
    params.call.epilogue = e.of_batch(batches.first);
    kernels.launch(epilogue_kernel(e.gated, whole),
                   {.grid_x = params.blocks_along * ceil_div(threads_down, kEpilogueThreads >> shift),
                    .grid_z = batches.count,
                    .threads = kEpilogueThreads,
                    .overlap = call.overlap,
                    .stream = call.stream},
                   &params);
  });
}

void launch_by_rows(const KernelSet& kernels, const EpilogueBackwardCall& call) {
  const int threads = std::min(round_up(ceil_div(call.epilogue.columns, kOctet), kWarp), kEpilogueThreads);
  for_each_range(call.groups(), kMaxGridZ, [&](Range groups) {
    const BackwardParams params{.call = call, .first_group = groups.first};
    kernels.launch(backward_rows_kernel(),
                   {.grid_x = call.epilogue.rows,
                    .grid_z = groups.count,
                    .threads = threads,
                    .overlap = call.overlap,
                    .stream = call.stream},
                   &params);
  });
}

void launch_by_columns(const KernelSet& kernels, const EpilogueBackwardCall& call) {
  const int octets = ceil_div(call.epilogue.columns, kOctet);
  const int shift = shift_for(octets, kWarp);
  const int blocks_along = ceil_div(octets, 1 << shift);
  const int rows = call.epilogue.rows * call.group_batches();
  const int wanted =
      std::min(kBackwardBlocks / blocks_along / call.groups(), rows / (kLeastOwnRows * kEpilogueThreads >> shift));
  const int shares = std::max(wanted, 1);
  BackwardParams params{call, 0, shift, shares, ceil_div(rows, shares)};
  for_each_range(call.groups(), std::clamp(kShareFloats / call.n() / shares, 1, kMaxGridZ), [&](Range groups) {
    params.first_group = groups.first;
    Launch launch{.grid_x = blocks_along,
                  .grid_y = shares,
                  .grid_z = groups.count,
                  .threads = kEpilogueThreads,
                  .overlap = call.overlap,
                  .stream = call.stream};
    kernels.launch(backward_columns_kernel(call.epilogue.gated, call.has_whole_octets()), launch, &params);
    if (call.bias_gradient.data == nullptr) return;
    launch.grid_x = ceil_div(call.n() / call.epilogue.head_size, kEpilogueThreads / kWarp);
    launch.grid_y = 1;
    kernels.launch(bias_sums_kernel(), launch, &params);
  });
}

void launch_backward(const KernelSet& kernels, const EpilogueBackwardCall& call) {
  if (call.bias_by_row && call.bias_gradient.data != nullptr) {
    launch_by_rows(kernels, call);
  } else {
    launch_by_columns(kernels, call);
  }
}

std::vector<const void*> all_variants(const void* (*kernel)(bool gated, bool whole)) {
  return {kernel(false, false), kernel(false, true), kernel(true, false), kernel(true, true)};
}

}  // namespace

std::unique_ptr<PlanOf<EpilogueCall>> make_plan(const EpilogueSpec& /*spec*/, const GpuDevice& device) {
  return plan_launches("epilogue", device, all_variants(epilogue_kernel), launch);
}

std::unique_ptr<PlanOf<EpilogueBackwardCall>> make_plan(const EpilogueBackwardSpec& spec, const GpuDevice& device) {
  std::vector<const void*> entries = all_variants(backward_columns_kernel);
  entries.insert(entries.end(), {bias_sums_kernel(), backward_rows_kernel()});
  const int floats = spec.summed_columns == 0 ? 0 : std::max(spec.summed_columns, kShareFloats);
  return plan_launches("epilogue_backward", device, entries, launch_backward, floats * sizeof(float));
}

}  // namespace tw::gpu
