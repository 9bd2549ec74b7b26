// The plan of sampling. Rows go through the passes in waves, which bounds the workspace.
#include <algorithm>

#include "cuda/ops/sample/kernels.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

constexpr int kMostWorkspace = 16 << 20;
constexpr int kResidentBlocks = 2;  // On an SM.

class SampleLauncher {
 public:
  SampleLauncher(const SampleSpec& spec, const GpuDevice& device)
      : device_(device),
        kernels_(device, {sample_peaks_entry(), sample_histogram_entry(), sample_race_entry(), sample_finish_entry()}),
        row_bytes_(SampleParams::row_bytes(spec.vocabulary)),
        wave_(std::min(spec.max_rows, kMostWorkspace / row_bytes_)),
        blocks_(kResidentBlocks * device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) {}

  [[nodiscard]] uint64_t workspace_size() const { return static_cast<uint64_t>(wave_) * row_bytes_; }

  tw_status operator()(const SampleCall& call, tw_error* error) const {
    return device_.enter(error, [&] {
      for (int first = 0; first < call.rows; first += wave_)
        launch_wave(call, first, std::min(wave_, call.rows - first));
    });
  }

 private:
  void launch_wave(const SampleCall& call, int first, int rows) const {
    // No more blocks than fit at once, since each has much to do besides its tokens.
    const int span_tokens = ceil_div(SampleParams::slices(call.vocabulary), std::max(blocks_ / rows, 1)) * kSliceTokens;
    const SampleParams params{call, first, ceil_div(call.vocabulary, span_tokens), span_tokens, row_bytes_};
    const bool can_overlap = device_.architecture().has(Feature::kDependentLaunch);
    Launch launch{.grid_x = rows,
                  .grid_y = params.spans,
                  .threads = kSampleThreads,
                  .overlap = can_overlap && (call.overlap || first > 0),
                  .stream = call.stream};
    kernels_.launch(sample_peaks_entry(), launch, &params);
    launch.overlap = can_overlap;
    const bool draws = !call.is_all_greedy();
    if (!params.is_short() && (draws || call.wants_probabilities()))
      kernels_.launch(sample_histogram_entry(), launch, &params);
    if (!params.is_short() && draws) kernels_.launch(sample_race_entry(), launch, &params);
    launch.grid_y = 1;
    kernels_.launch(sample_finish_entry(), launch, &params);
  }

  const GpuDevice& device_;
  KernelSet kernels_;
  int row_bytes_;
  int wave_;
  int blocks_;
};

}  // namespace

std::unique_ptr<PlanOf<SampleCall>> make_plan(const SampleSpec& spec, const GpuDevice& device) {
  const SampleLauncher launcher(spec, device);
  return make_simple_plan<SampleCall>("sample", launcher, launcher.workspace_size());
}

}  // namespace tw::gpu
