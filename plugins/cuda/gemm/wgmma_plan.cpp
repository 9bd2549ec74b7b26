#include "cuda/gemm/wgmma_plan.h"

#include <algorithm>
#include <vector>

#include "cuda/copy/tensor_map.h"
#include "cuda/gemm/stage_x.h"
#include "cuda/gemm/wgmma_params.h"
#include "cuda/gemm/wgmma_selector.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

// An x that needs staging goes through the workspace in pieces of about this size.
constexpr int64_t kStagedBytes = int64_t{32} << 20;
constexpr int kStagedRowMultiple = 256;

int staged_rows(const LinearSpec& spec) {
  const int64_t fitting = kStagedBytes / (2 * int64_t{spec.weight.packed_k}) / kStagedRowMultiple * kStagedRowMultiple;
  return static_cast<int>(std::min<int64_t>(spec.max_m, std::max<int64_t>(fitting, kStagedRowMultiple)));
}

std::vector<WgmmaTile> tiles_of(std::span<const WgmmaEntry> entries) {
  std::vector<WgmmaTile> tiles;
  for (const WgmmaEntry& entry : entries) tiles.push_back(entry.tile);
  return tiles;
}

bool is_plain(const Epilogue& e, FloatType compute) {
  const auto is_constant = [](const Scalar<float>& s, float value) { return s.address == nullptr && s.value == value; };
  return e.y.type == compute && e.y.vectorizable && e.columns % 2 == 0 && e.bias.row_stride == 0 && e.head_size == 1 &&
         !e.gated && e.activation == TW_ACTIVATION_NONE && !e.has_dropout && e.mask.data == nullptr &&
         e.residual.data == nullptr && is_constant(e.alpha, 1) && is_constant(e.beta, 0);
}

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

class WgmmaPlan final : public LinearPlan {
 public:
  WgmmaPlan(const GpuDevice& device, const GpuLimits& limits, std::span<const WgmmaEntry> entries,
            const LinearSpec& spec)
      : device_(device),
        compute_(spec.compute),
        staged_rows_(staged_rows(spec)),
        workspace_size_(uint64_t{2} * staged_rows_ * spec.weight.planned_k()),
        selector_(spec, tiles_of(entries), limits),
        stage_(device, stage_x_kernel(), 0) {
    for (const WgmmaEntry& entry : entries) {
      kernels_.emplace_back(device, entry.kernels[static_cast<int>(compute_)], limits.shared_per_block(1));
    }
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_size_; }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      const std::vector<WgmmaSelection> ranked = selector_.ranked(m);
      info->family = TW_FAMILY_TUNED;
      info->candidates = std::ssize(ranked);
      if (rank < info->candidates) copy_text(info->name, ranked[rank].choice.name());
    });
  }

  tw_status run(const LinearCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const int m = call.epilogue.rows;
      if (!call.weight.gathered && call.x.type == compute_ && suits_tma(call.x, m, call.weight.k)) {
        multiply(call, {call.x, 0, m, call.weight.k, call.weight.lead}, call.overlap);
        return;
      }
      const Matrix staged{call.workspace, call.weight.packed_k, 1, compute_, true};
      for (int first = 0; first < m; first += staged_rows_) {
        const int rows = std::min(staged_rows_, m - first);
        stage(call, first, rows);
        // The product may always overlap its own staging kernel, which writes no weights.
        multiply(call, {staged, first, rows, call.weight.packed_k, 0}, true);
      }
    });
  }

 private:
  // Some rows of x, as TMA reads them.
  struct Activations {
    Matrix matrix;
    int first_token;
    int rows;
    int columns;
    int lead;
  };

  void stage(const LinearCall& call, int first, int rows) const {
    const StageParams params{
        .x = call.x,
        .first_row = first,
        .weight = call.weight,
        .column_map = reinterpret_cast<const int32_t*>(call.packed + call.weight.column_map_offset()),
        .staged = static_cast<uint16_t*>(call.workspace),
        .type = compute_};
    stage_.launch({.grid_x = rows,
                   .grid_y = ceil_div(call.weight.packed_k, StagedCopy::kColumns),
                   .threads = StagedCopy::kThreads,
                   .overlap = call.overlap,
                   .stream = call.stream},
                  &params);
  }

  void multiply(const LinearCall& call, const Activations& x, bool overlap) const {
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

  const GpuDevice& device_;
  FloatType compute_;
  int staged_rows_;
  uint64_t workspace_size_;
  WgmmaSelector selector_;
  Kernel stage_;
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

std::unique_ptr<LinearPlan> make_wgmma_plan(const GpuDevice& device, const GpuLimits& limits,
                                            std::span<const WgmmaEntry> entries, const LinearSpec& spec) {
  if (spec.compute == FloatType::kF32) {
    unsupported("x or attrs.compute asks for a product in float32, which this plugin has no kernel for; set ",
                "attrs.compute to TW_COMPUTE_A16_F16 or TW_COMPUTE_A16_BF16");
  }
  if (spec.family == TW_FAMILY_STANDARD) {
    unsupported("attrs.family is TW_FAMILY_STANDARD, but this plugin has only TW_FAMILY_TUNED");
  }
  return std::make_unique<WgmmaPlan>(device, limits, entries, spec);
}

}  // namespace tw::gpu
