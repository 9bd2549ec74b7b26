// The plan of sampling. Rows go through the passes in waves, which bounds the workspace.
#include <algorithm>

#include "cuda/ops/sample/kernels.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int64_t kMostWorkspace = int64_t{16} << 20;

void launch_wave(const KernelSet& kernels, const SampleParams& params, int rows, bool can_overlap) {
  const SampleCall& call = params.call;
  const int slices = SampleParams::slices(call.vocabulary);
  Launch launch{.grid_x = rows,
                .grid_y = slices,
                .threads = kSampleThreads,
                .overlap = can_overlap && (call.overlap || params.first_row > 0),
                .stream = call.stream};
  kernels.launch(sample_peaks_entry(), launch, &params);
  launch.overlap = can_overlap;
  const bool draws = !call.is_all_greedy();
  if (slices > 1 && (draws || call.wants_probabilities())) kernels.launch(sample_histogram_entry(), launch, &params);
  if (slices > 1 && draws) kernels.launch(sample_race_entry(), launch, &params);
  launch.grid_y = 1;
  kernels.launch(sample_finish_entry(), launch, &params);
}

}  // namespace

std::unique_ptr<PlanOf<SampleCall>> make_plan(const SampleSpec& spec, const GpuDevice& device) {
  const int64_t row_bytes = SampleParams::row_bytes(spec.vocabulary);
  const auto wave = static_cast<int>(std::min<int64_t>(spec.max_rows, kMostWorkspace / row_bytes));
  const KernelSet kernels(device,
                          {sample_peaks_entry(), sample_histogram_entry(), sample_race_entry(), sample_finish_entry()});
  const auto run = [&device, kernels, wave](const SampleCall& call, tw_error* error) {
    return device.enter(error, [&] {
      for (int first = 0; first < call.rows; first += wave) {
        launch_wave(kernels, {call, first}, std::min(wave, call.rows - first),
                    device.architecture().has(Feature::kDependentLaunch));
      }
    });
  };
  return make_simple_plan<SampleCall>("sample", run, wave * row_bytes);
}

}  // namespace tw::gpu
