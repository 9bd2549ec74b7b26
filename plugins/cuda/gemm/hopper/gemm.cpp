// The host side of the Hopper GEMM: it loads a plan's kernels, makes their tensor maps and launches them.
#include "cuda/gemm/hopper/gemm.h"

#include <algorithm>
#include <vector>

#include "cuda/gemm/hopper/operands.h"
#include "cuda/gemm/hopper/selector.h"
#include "cuda/gemm/shared/output_paths.h"
#include "cuda/gemm/shared/refusals.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

OutputPath choose_path(const Epilogue& e, uint32_t needs, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (!tile.has_plain_paths() || !has_all(kPlainPath, needs)) {
    if (tile.finishes_in_pairs() && has_all(kLightPath, needs)) return OutputPath::kLight;
    const bool in_lines = tile.finishes_in_lines() && !schedule.reduces() && has_all(kRegularPath, needs);
    return in_lines ? OutputPath::kRegular : OutputPath::kGeneral;
  }
  if (schedule.reduces() || !tile.stages_output()) return OutputPath::kDirect;
  return has_all(kStagedPath, needs) && suits_tma(e.y, e.rows, e.columns) ? OutputPath::kStaged : OutputPath::kGeneral;
}

// A warpgroup's output takes a stage in FP32. Partial sums have their own place.
int output_stages(OutputPath path, const WgmmaTile& tile, const WgmmaSchedule& schedule) {
  if (schedule.reduces() || path == OutputPath::kDirect || path == OutputPath::kLight) return 0;
  return path == OutputPath::kStaged ? tile.staged_stages() : tile.groups;
}

// Early enough to arrive, and late enough to outlast the stream of weights in L2.
int residual_slab(const WeightLayout& weight) {
  constexpr int kColumnsAhead = 640;
  return std::max(weight.packed_k - kColumnsAhead, 0) / slab_columns(weight.type);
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

IdleFetch plan_idle_fetch(const Piece& piece, const WgmmaSchedule& schedule, int early_slabs) {
  constexpr int kBusBytes = 1700;  // An H100's memory delivers so many in a clock.
  constexpr int kRoom = 20 << 20;  // Of L2, whose two halves may each keep a copy.
  const int blocks = schedule.cluster() * schedule.clusters;
  const int round_bytes = blocks * schedule.groups * piece.weight.slab_bytes();
  const int later_stages = ceil_div(std::max(schedule.slabs_each - early_slabs, 0), schedule.k_groups());
  const int stages = std::min(later_stages, kRoom / round_bytes);
  const int64_t pieces = piece.next.bytes / IdleFetch::kPieceBytes;
  const int64_t fitting_pieces = (kRoom - stages * round_bytes) / IdleFetch::kPieceBytes;
  return {.own_end = early_slabs + (stages << schedule.k_shift),
          .stage_clocks = round_bytes / kBusBytes,
          .piece_clocks = blocks * IdleFetch::kPieceBytes / kBusBytes,
          .wanted_pieces = static_cast<int32_t>(std::min(pieces / 2, fitting_pieces)),  // More would repeat some.
          .next_pieces = static_cast<uint32_t>(pieces),
          .next = piece.next.data};
}

using Entries = std::vector<ManifestEntry<WgmmaTile>>;

// With the lightest kernel, shared memory alone decides how many blocks an SM holds.
GpuLimits measure_limits(const GpuDevice& device, const Entries& entries) {
  GpuLimits limits = processor_limits(device);
  const auto& lightest = *std::ranges::max_element(entries, {}, [](const auto& e) { return e.tile.resident; });
  const Kernel kernel(device, lightest.kernel, limits.shared_per_block(1));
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

class WgmmaGemm final : public Gemm {
 public:
  WgmmaGemm(const GpuDevice& device, const Entries& entries, const LinearSpec& spec)
      : compute_(spec.compute),
        batch_invariant_(spec.batch_invariant),
        selector_(spec, tiles_of(std::span(entries)), measure_limits(device, entries)) {
    for (const auto& entry : entries)
      kernels_.emplace_back(device, entry.kernel, selector_.limits().shared_per_block(1));
  }

  [[nodiscard]] int32_t family() const override { return TW_FAMILY_TUNED; }
  [[nodiscard]] ValueType x_type() const override { return element_of(compute_); }
  [[nodiscard]] bool can_overlap() const override { return true; }
  [[nodiscard]] bool reads_in_place(const Operand& operand) const override { return suits_tma(operand); }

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
    auto [choice, schedule, time] = select(piece, for_stream);
    const bool sums_entries =
        corrected && choice.tile.can_sum_entries() && piece.x.rows <= kMostSummedTokens && !batch_invariant_;
    const RunNeeds needs{corrected ? piece.ortho.cell_words * 4 : 0, piece.overlap};
    schedule = with_ring_for(needs, choice, schedule, weight, selector_.limits());
    const WgmmaTile& tile = choice.tile;
    const uint32_t features = features_of(e, compute_);
    const OutputPath path = choose_path(e, features, tile, schedule);
    const TiledMatrix x = tile_x(piece.x.in_pairs(), piece.batches, tile, schedule);
    const TiledMatrix edge{x.matrix, x.rows, x.columns, x.batches, tile.edge_tokens(x.rows)};
    const int edge_tile = edge.tile_rows != 0 ? schedule.token_tiles - 1 : -1;
    const bool prefetches = path == OutputPath::kRegular && suits_tma(e.residual, e.rows, e.columns);
    const TiledMatrix y{prefetches ? e.residual : e.y, e.rows, e.columns, piece.batches, tile.tokens};
    WgmmaParams params = product_params(piece, compute_, schedule, piece.batches, corrected && !sums_entries);
    if (edge_tile != 0) params.x = x.map();
    if (edge_tile >= 0) params.edge_x = edge.map();
    if (path == OutputPath::kStaged || prefetches) params.y = y.map();
    params.early_slabs = early_slabs(schedule, piece.overlap);
    const bool is_one_wave = schedule.cluster() * schedule.clusters <= choice.resident * selector_.limits().processors;
    params.fetches_idly = piece.overlap && piece.batches == 1 && is_one_wave;
    if (params.fetches_idly) params.idle = plan_idle_fetch(piece, schedule, params.early_slabs);
    params.admitting_slab = admitting_slab(schedule);
    params.edge_tile = edge_tile;
    params.edge_bytes = schedule.x_stage_bytes / tile.tokens * edge.tile_rows;
    params.x_shape = x.shape();
    params.y_shape = y.shape();
    params.output_stages = output_stages(path, tile, schedule);
    params.residual_slab = prefetches ? residual_slab(weight) : -1;
    params.path = path;
    params.adds = (features & (kColumnBias | kResidual | kAlpha)) != 0;
    params.sums_entries = sums_entries;
    // Overlapped blocks start on whichever SMs are free first. Unless they take over half of one, two would share it.
    const bool keeps_apart = piece.overlap && choice.resident == 1;
    const int shared_bytes =
        std::max(schedule.shared_bytes, keeps_apart ? selector_.limits().shared_per_block(2) + 128 : 0);
    kernels_[choice.tile_index].launch({.grid_x = schedule.cluster(),
                                        .grid_y = schedule.clusters,
                                        .grid_z = piece.batches,
                                        .threads = tile.threads(),
                                        .shared_bytes = shared_bytes,
                                        .cluster = schedule.cluster(),
                                        .overlap = piece.overlap,
                                        .stream = piece.stream},
                                       &params);
  }

 private:
  [[nodiscard]] WgmmaSelection select(const Piece& piece, bool for_stream) const {
    const WgmmaSelection best = selector_.best(piece.weight, piece.x.rows, piece.batches, for_stream);
    if (best.schedule.cluster() == 1 || !is_of_green_context(piece.stream)) return best;
    const int largest =
        kernels_[best.choice.tile_index].largest_cluster({.threads = best.choice.tile.threads(),
                                                          .shared_bytes = selector_.limits().shared_per_block(1),
                                                          .stream = piece.stream});
    if (best.schedule.cluster() <= largest) return best;
    return selector_.search(piece.weight, piece.x.rows, piece.batches, for_stream, largest);
  }

  ComputeType compute_;
  bool batch_invariant_;
  WgmmaSelector selector_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Gemm> make_hopper_gemm(const GpuDevice& device, const LinearSpec& spec) {
  Entries entries;
  std::ranges::copy_if(hopper_manifest(), std::back_inserter(entries), [&](const auto& entry) {
    return entry.tile.weight == spec.weight.type && entry.tile.compute == spec.compute;
  });
  if (entries.empty()) refuse_plan(spec, "tuned");
  return std::make_unique<WgmmaGemm>(device, entries, spec);
}

}  // namespace tw::gpu
