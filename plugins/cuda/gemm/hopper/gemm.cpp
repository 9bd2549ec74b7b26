#include "cuda/gemm/hopper/gemm.h"

#include <algorithm>
#include <vector>

#include "cuda/copy/tensor_map.h"
#include "cuda/gemm/hopper/params.h"
#include "cuda/gemm/hopper/selector.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

OutputPath choose_path(const Epilogue& e, ValueType compute, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (!tile.has_plain_paths() || !e.is_plain(compute)) {
    if (tile.finishes_in_pairs() && e.is_light()) return OutputPath::kLight;
    return e.is_regular() && tile.finishes_in_lines() && !schedule.reduces() ? OutputPath::kRegular
                                                                             : OutputPath::kGeneral;
  }
  if (schedule.reduces() || !tile.stages_output()) return OutputPath::kDirect;
  // The copy engine stores whole 16-byte pieces, even at the end of a row.
  return e.columns % kOctet == 0 && suits_tma(e.y, e.rows, e.columns) ? OutputPath::kStaged : OutputPath::kGeneral;
}

bool adds(const Epilogue& e) {
  return e.bias.data != nullptr || e.residual.data != nullptr || !e.alpha.is_constant(1) || e.keep_scale != 1;
}

// A warpgroup's output takes a stage in FP32. Partial sums have their own place.
int output_stages(OutputPath path, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (schedule.reduces() || path == OutputPath::kDirect || path == OutputPath::kLight) return 0;
  return path == OutputPath::kStaged ? tile.staged_stages() : tile.groups;
}

// Early enough to arrive, and late enough to outlast the stream of weights in L2.
int residual_slab(const WeightLayout& weight) {
  constexpr int kColumnsAhead = 640;
  return std::max(weight.packed_k - kColumnsAhead, 0) / slab_columns(weight.dense);
}

// Enough to bridge the gap between two kernels that overlap, or else the loading of x's map. x would queue behind more.
int early_slabs(const WgmmaSchedule& schedule, bool overlap) {
  constexpr int kBridgingSlabs = 8;
  const int stages = overlap ? ceil_div(kBridgingSlabs, schedule.groups) : 2;
  return std::min(stages, schedule.stages) << schedule.k_shift;
}

// Late, so that the successor's first weights fill the gap between the two, and do not compete with this kernel's.
int admitting_slab(const WgmmaSchedule& schedule) {
  return (schedule.slabs_each - 1) * 7 / 8 >> schedule.k_shift << schedule.k_shift;
}

// A stage's x comes in one copy where it can, or in two halves if blocks share it.
TiledMatrix tile_x(const Operand& x, int batches, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  TiledMatrix tiled{x.matrix, x.rows, x.columns, batches, tile.tokens};
  if (schedule.share > 1) {
    tiled.tile_rows = tile.tokens * tile.panels() / 2;
  } else if (x.columns % kTmaTileColumns == 0 && x.lead % kTmaTileColumns == 0) {
    tiled.tiles = tile.panels() * schedule.k_groups();
  }
  return tiled;
}

class WgmmaGemm final : public Gemm {
 public:
  WgmmaGemm(const GpuDevice& device, const GpuLimits& limits, std::span<const WgmmaEntry> entries,
            const LinearSpec& spec)
      : compute_(spec.compute), batch_invariant_(spec.batch_invariant), selector_(spec, tiles_of(entries), limits) {
    for (const WgmmaEntry& entry : entries) {
      const void* kernel = entry.kernels[static_cast<int>(compute_)];
      kernels_.push_back(entry.tile.serves(spec.weight, compute_) ? Kernel(device, kernel, limits.shared_per_block(1))
                                                                  : Kernel());
    }
  }

  [[nodiscard]] int32_t family() const override { return TW_FAMILY_TUNED; }
  [[nodiscard]] ValueType x_type() const override { return compute_; }
  [[nodiscard]] bool can_overlap() const override { return true; }
  [[nodiscard]] bool reads_in_place(const Operand& operand) const override {
    if (operand.matrix.type == ValueType::kInt8 && (operand.columns % 2 != 0 || operand.lead % 16 != 0)) return false;
    return suits_tma(operand.in_pairs().matrix, operand.rows, operand.in_pairs().columns);
  }

  [[nodiscard]] std::vector<std::string> kernel_names(int m) const override {
    std::vector<std::string> names;
    for (const WgmmaSelection& selection : selector_.ranked(m)) names.push_back(selection.choice.name());
    return names;
  }

  void multiply(const Piece& piece) const override {
    const WeightLayout& weight = piece.weight;
    const Epilogue& e = piece.epilogue;
    const bool corrected = piece.ortho.cells != nullptr;
    // An alpha in device memory may be 0, and must then give the bits of Base's own kernel.
    const bool for_stream = corrected && piece.ortho.alpha.address == nullptr;
    auto [choice, schedule, time] = selector_.best(weight, piece.x.rows, piece.batches, for_stream);
    const bool sums_entries =
        corrected && choice.tile.can_sum_entries() && piece.x.rows <= kMostSummedTokens && !batch_invariant_;
    const RunNeeds needs{corrected ? piece.ortho.cell_words * 4 : 0, piece.overlap};
    schedule = with_ring_for(needs, choice, schedule, weight, selector_.limits());
    const WgmmaTile& tile = choice.tile;
    const OutputPath path = choose_path(e, compute_, tile, schedule);
    const TiledMatrix x = tile_x(piece.x.in_pairs(), piece.batches, tile, schedule);
    const TiledMatrix edge{x.matrix, x.rows, x.columns, x.batches, tile.edge_tokens(x.rows)};
    const int edge_tile = edge.tile_rows != 0 ? schedule.token_tiles - 1 : -1;
    const bool prefetches = path == OutputPath::kRegular && suits_tma(e.residual, e.rows, e.columns);
    const TiledMatrix y{prefetches ? e.residual : e.y, e.rows, e.columns, piece.batches, tile.tokens};
    const TiledMatrix dense{piece.dense.matrix, weight.n, piece.dense.columns,  piece.batches,
                            kSlabRows,          1,        piece.dense.in_halves};
    const WgmmaParams params{.x = edge_tile != 0 ? x.map() : CUtensorMap{},
                             .edge_x = edge_tile >= 0 ? edge.map() : CUtensorMap{},
                             .y = path == OutputPath::kStaged || prefetches ? y.map() : CUtensorMap{},
                             .dense = weight.dense ? dense.map() : CUtensorMap{},
                             .packed = piece.packed,
                             .row_bounds = weight.row_bounds(piece.packed),
                             .block_bytes = weight.block_bytes(),
                             .slab_bytes = weight.slab_bytes(),
                             .row_blocks = weight.row_blocks(),
                             .early_slabs = early_slabs(schedule, piece.overlap),
                             .admitting_slab = admitting_slab(schedule),
                             .edge_tile = edge_tile,
                             .edge_bytes = schedule.x_stage_bytes / tile.tokens * edge.tile_rows,
                             .schedule = schedule,
                             .x_shape = x.shape(),
                             .y_shape = y.shape(),
                             .dense_shape = dense.shape(),
                             .lead = piece.x.in_pairs().lead,
                             .first_token = piece.x.first,
                             .first_row = piece.dense.first,
                             .output_stages = output_stages(path, tile, schedule),
                             .residual_slab = prefetches ? residual_slab(weight) : -1,
                             .path = path,
                             .adds = adds(e),
                             .sums_entries = sums_entries,
                             .decode = plan_decode(weight, compute_, corrected && !sums_entries),
                             .correction = piece.correction(patch_limit(weight, compute_)),
                             .x_scales = piece.x.scales,
                             .epilogue = e,
                             .dense_factors = piece.dense.factors};
    kernels_[choice.tile_index].launch({.grid_x = schedule.cluster(),
                                        .grid_y = schedule.clusters,
                                        .grid_z = piece.batches,
                                        .threads = tile.threads(),
                                        .shared_bytes = schedule.shared_bytes,
                                        .cluster = schedule.cluster(),
                                        .overlap = piece.overlap,
                                        .stream = piece.stream},
                                       &params);
  }

 private:
  ValueType compute_;
  bool batch_invariant_;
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
