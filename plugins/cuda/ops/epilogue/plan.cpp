#include "cuda/plugin/launchers.h"

#include <algorithm>
#include <bit>

#include "cuda/ops/epilogue/alone.h"

namespace tw::gpu {
namespace {

constexpr int kWarp = 32;
constexpr int kBackwardBlocks = 1024;  // Enough for any GPU. A fixed number gives every GPU the same sums.
constexpr int kLeastOwnRows = 4;
constexpr int kShareFloats = kBackwardBlocks * 2 * kWarp * kOctet;  // The sums of so many blocks, if gated.

int shift_for(int octets, int most) {
  return std::countr_zero(std::bit_ceil(static_cast<unsigned>(std::min(octets, most))));
}

}  // namespace

EpilogueLauncher::EpilogueLauncher(const GpuDevice& device) {
  for (const bool gated : {false, true}) {
    for (const bool whole : {false, true}) kernels_.load(device, epilogue_kernel(gated, whole));
  }
}

void EpilogueLauncher::operator()(const EpilogueCall& call) const {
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
    kernels_.launch(epilogue_kernel(e.gated, whole),
                    {.grid_x = params.blocks_along * ceil_div(threads_down, kEpilogueThreads >> shift),
                     .grid_z = batches.count,
                     .threads = kEpilogueThreads,
                     .overlap = call.overlap,
                     .stream = call.stream},
                    &params);
  });
}

BackwardLauncher::BackwardLauncher(const GpuDevice& device) {
  for (const bool gated : {false, true}) {
    for (const bool whole : {false, true}) kernels_.load(device, backward_columns_kernel(gated, whole));
  }
  kernels_.load(device, bias_sums_kernel());
  kernels_.load(device, backward_rows_kernel());
}

uint64_t BackwardLauncher::workspace_size(int32_t summed_columns) {
  return summed_columns == 0 ? 0 : std::max(summed_columns, kShareFloats) * sizeof(float);
}

void BackwardLauncher::operator()(const EpilogueBackwardCall& call) const {
  if (call.bias_by_row && call.bias_gradient.data != nullptr) {
    by_rows(call);
  } else {
    by_columns(call);
  }
}

void BackwardLauncher::by_rows(const EpilogueBackwardCall& call) const {
  const int threads = std::min(round_up(ceil_div(call.epilogue.columns, kOctet), kWarp), kEpilogueThreads);
  for_each_range(call.groups(), kMaxGridZ, [&](Range groups) {
    const BackwardParams params{.call = call, .first_group = groups.first};
    kernels_.launch(backward_rows_kernel(),
                    {.grid_x = call.epilogue.rows,
                     .grid_z = groups.count,
                     .threads = threads,
                     .overlap = call.overlap,
                     .stream = call.stream},
                    &params);
  });
}

void BackwardLauncher::by_columns(const EpilogueBackwardCall& call) const {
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
    kernels_.launch(backward_columns_kernel(call.epilogue.gated, call.has_whole_octets()), launch, &params);
    if (call.bias_gradient.data == nullptr) return;
    launch.grid_x = ceil_div(call.n() / call.epilogue.head_size, kEpilogueThreads / kWarp);
    launch.grid_y = 1;
    kernels_.launch(bias_sums_kernel(), launch, &params);
  });
}

}  // namespace tw::gpu
