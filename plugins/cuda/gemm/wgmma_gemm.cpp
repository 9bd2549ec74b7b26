#include "cuda/gemm/wgmma_gemm.h"

#include <algorithm>
#include <vector>

#include "cuda/copy/tensor_map.h"
#include "cuda/gemm/wgmma_params.h"
#include "cuda/gemm/wgmma_selector.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

OutputPath choose_path(const Epilogue& e, FloatType compute, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (!is_plain(e, compute)) return OutputPath::kGeneral;
  if (schedule.reduces() || !tile.stages_output()) return OutputPath::kDirect;
  // The copy engine stores whole 16-byte pieces, even at the end of a row.
  return e.columns % kOctet == 0 && suits_tma(e.y, e.rows, e.columns) ? OutputPath::kStaged : OutputPath::kGeneral;
}

// A warpgroup's output fills half a stage's x in 16 bits, and all of it in FP32. Partial sums have their own place.
int output_stages(OutputPath path, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (schedule.reduces() || path == OutputPath::kDirect) return 0;
  return path == OutputPath::kStaged ? ceil_div(tile.groups, 2) : tile.groups;
}

class WgmmaGemm final : public Gemm {
 public:
  WgmmaGemm(const GpuDevice& device, const GpuLimits& limits, std::span<const WgmmaEntry> entries,
            const LinearSpec& spec)
      : compute_(spec.compute), selector_(spec, tiles_of(entries), limits) {
    for (const WgmmaEntry& entry : entries) {
      kernels_.emplace_back(device, entry.kernels[static_cast<int>(compute_)], limits.shared_per_block(1));
    }
  }

  [[nodiscard]] int32_t family() const override { return TW_FAMILY_TUNED; }
  [[nodiscard]] FloatType x_type() const override { return compute_; }
  [[nodiscard]] bool can_overlap() const override { return true; }
  [[nodiscard]] bool reads_in_place(const Activations& x) const override {
    return suits_tma(x.matrix, x.rows, x.columns);
  }

  [[nodiscard]] std::vector<std::string> kernel_names(int m) const override {
    std::vector<std::string> names;
    for (const WgmmaSelection& selection : selector_.ranked(m)) names.push_back(selection.choice.name());
    return names;
  }

  void multiply(const LinearCall& call, const Activations& x, bool overlap) const override {
    const auto [choice, schedule, time] = selector_.best(call.weight, x.rows);
    const WgmmaTile& tile = choice.tile;
    const bool whole_panels = x.columns % kTmaTileColumns == 0 && x.lead % kTmaTileColumns == 0;
    const int x_panels = whole_panels && schedule.share == 1 ? 2 * schedule.k_groups() : 1;
    const OutputPath path = choose_path(call.epilogue, compute_, tile, schedule);
    WgmmaParams params{.x = make_tensor_map(x.matrix, x.rows, x.columns, tile.tokens, x_panels),
                       .packed = call.packed,
                       .block_bytes = call.weight.block_bytes(),
                       .slab_bytes = call.weight.slab_bytes(),
                       .row_blocks = call.weight.row_blocks(),
                       .early_stages = overlap ? schedule.stages : 1,
                       .schedule = schedule,
                       .x_panels = x_panels,
                       .lead = x.lead,
                       .first_token = x.first_token,
                       .output_stages = output_stages(path, tile, schedule),
                       .path = path,
                       .decode = plan_decode(call.weight, compute_),
                       .epilogue = call.epilogue};
    Epilogue& e = params.epilogue;
    e.rows = x.first_token + x.rows;
    if (path == OutputPath::kStaged) params.y = make_tensor_map(e.y, e.rows, e.columns, tile.tokens);
    kernels_[choice.tile_index].launch({.grid_x = schedule.cluster(),
                                        .grid_y = schedule.clusters,
                                        .threads = choice.tile.threads(),
                                        .shared_bytes = schedule.shared_bytes,
                                        .cluster = schedule.cluster(),
                                        .overlap = overlap,
                                        .stream = call.stream},
                                       &params);
  }

 private:
  FloatType compute_;
  WgmmaSelector selector_;
  std::vector<Kernel> kernels_;
};

}  // namespace

GpuLimits measure_limits(const GpuDevice& device, std::span<const WgmmaEntry> entries) {
  GpuLimits limits{.processors = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                   .shared_per_processor = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)};
  // With the lightest kernel, shared memory alone decides how many blocks an SM holds.
  const WgmmaEntry& lightest =
      *std::ranges::max_element(entries, {}, [](const WgmmaEntry& e) { return e.tile.resident; });
  const Kernel kernel(device, lightest.kernels[0], limits.shared_per_block(1));
  for (int resident = 1; resident <= lightest.tile.resident; ++resident) {
    for (int size = 1; size <= kMaxCluster; ++size) {
      limits.resident_clusters[resident - 1][size - 1] =
          kernel.resident_clusters({.grid_x = size,
                                    .threads = lightest.tile.threads(),
                                    .shared_bytes = limits.shared_per_block(resident),
                                    .cluster = size});
    }
  }
  return limits;
}

std::unique_ptr<Gemm> make_wgmma_gemm(const GpuDevice& device, const GpuLimits& limits,
                                      std::span<const WgmmaEntry> entries, const LinearSpec& spec) {
  return std::make_unique<WgmmaGemm>(device, limits, entries, spec);
}

}  // namespace tw::gpu
