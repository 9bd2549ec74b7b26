// The linear layer on a GPU. A plan chooses a family of GEMM kernels. A run is cut into launches, and an operand that
// those kernels cannot read in place is first staged: copied to the workspace, in the type and order that they need.
#include <algorithm>

#include "common/util/range.h"
#include "cuda/gemm/hopper/gemm.h"
#include "cuda/gemm/portable/gemm.h"
#include "cuda/gemm/portable/selector.h"
#include "cuda/ops/linear/staging.h"
#include "cuda/ops/linear/staging_area.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

// The spec as kernels see it: in a type that the architecture multiplies, and with a dense weight of that type.
LinearSpec as_read(const GpuDevice& device, LinearSpec spec) {
  spec.compute = device.weight_rounding(spec.compute);
  if (spec.weight.dense() && spec.compute != ComputeType::kF32) spec.weight.type = dense_of(element_of(spec.compute));
  return spec;
}

int choose_family(const LinearSpec& spec) {
  if (spec.compute == ComputeType::kF32) {
    if (spec.family == TW_FAMILY_DEFAULT || spec.family == TW_FAMILY_STANDARD) return TW_FAMILY_STANDARD;
    unsupported(
        "attrs.family asks for tensor cores, which do not multiply in float32; set attrs.compute to "
        "TW_COMPUTE_A16_F16 or TW_COMPUTE_A16_BF16, or use TW_FAMILY_STANDARD");
  }
  if (spec.family != TW_FAMILY_DEFAULT) return spec.family;
  for (const int family : {TW_FAMILY_STANDARD, TW_FAMILY_WMMA}) {
    if (spec.kernel != nullptr && std::string_view(spec.kernel).starts_with(kernel_prefix(family))) return family;
  }
  return TW_FAMILY_TUNED;
}

std::unique_ptr<Gemm> make_gemm(const GpuDevice& device, const LinearSpec& spec) {
  const int family = choose_family(spec);
  if (family == TW_FAMILY_TUNED && device.architecture().has(Feature::kWgmma)) return make_hopper_gemm(device, spec);
  return make_portable_gemm(device, spec, family);
}

// An operand of one run. It needs no area if it is read in place.
struct Source {
  Operand whole;
  const StagingArea* area;
  Matrix smoothing;

  [[nodiscard]] bool differs_by_batch() const {
    return whole.matrix.batch_bytes != 0 || whole.scales.column.batch_bytes != 0;
  }
  [[nodiscard]] int rows_at_once() const { return area != nullptr ? area->rows : std::max(whole.rows, 1); }
  [[nodiscard]] int batches_at_once() const {
    return area != nullptr && differs_by_batch() ? std::max(area->rows / whole.rows, 1) : kMaxGridZ;
  }
};

class GpuLinearPlan final : public PlanOf<LinearCall> {
 public:
  GpuLinearPlan(const GpuDevice& device, const LinearSpec& spec)
      : device_(device),
        gemm_(make_gemm(device, as_read(device, spec))),
        x_area_{gemm_->x_type(), element_of(spec.compute)},
        staging_(device, is_quantized(spec.compute) ? quantize_kernel(x_area_.type) : staging_kernel(), 0),
        scales_blocks_(spec.scales_blocks) {
    // Weights that are scaled into FP16 would make a BF16 x overflow, even where that is read as FP32.
    x_area_.scales_rows =
        spec.compute == ComputeType::kBf16 && device.weight_rounding(spec.compute) == ComputeType::kF16;
    x_area_.scales_rows |= is_quantized(spec.compute);
    if (scales_blocks_) x_area_.scales_each = spec.weight.slabs();
    x_area_.reserve(spec.max_m, spec.weight.planned_k());
    dense_area_.offset = x_area_.end();
    if (!spec.weight.dense()) return;
    dense_area_.type = element_of(as_read(device, spec).weight.type);
    dense_area_.rounding = ValueType::kF32;  // The store rounds it, once it is in range.
    dense_area_.scales_rows = dense_area_.type == ValueType::kF16 && spec.weight.type != WeightType::kDenseF16;
    dense_area_.reserve(int64_t{spec.weight.n} * spec.batches, spec.weight.packed_k);
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return dense_area_.end(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      const std::vector<std::string> names = gemm_->kernel_names(m);
      info->family = gemm_->family();
      info->candidates = std::ssize(names);
      if (rank < info->candidates) copy_text(info->name, names[rank]);
    });
  }

  tw_status run(const LinearCall& call, tw_error* error) const noexcept override {
    return device_.enter(error, [&] {
      const WeightLayout& weight = call.weight;
      Source x{{.matrix = call.x,
                .rows = call.epilogue.rows,
                .columns = weight.k,
                .lead = weight.lead,
                .scales = call.x_scales},
               &x_area_,
               call.smoothing};
      Source dense{{.matrix = call.dense, .rows = weight.n, .columns = weight.k, .in_halves = weight.gated},
                   &dense_area_};
      if (!weight.gathered && call.smoothing.data == nullptr && call.x.type == x_area_.rounding && is_ready(x))
        x.area = nullptr;
      if (!weight.dense() || is_ready(dense)) dense.area = nullptr;
      for_each_range(call.batches, std::min({x.batches_at_once(), dense.batches_at_once(), kMaxGridZ}),
                     [&](Range batches) { run_batches(call, x, dense, batches); });
    });
  }

 private:
  [[nodiscard]] bool is_ready(const Source& source) const {
    return source.whole.matrix.type == source.area->type && gemm_->reads_in_place(source.whole);
  }

  void run_batches(const LinearCall& call, const Source& x, const Source& dense, Range batches) const {
    // A product may always overlap the staging of its x, which writes no weights.
    Piece piece{.weight = call.weight,
                .packed = call.packed,
                .ortho = call.ortho,
                .batches = batches.count,
                .epilogue = call.epilogue.of_batch(batches.first),
                .stream = call.stream,
                .overlap = gemm_->can_overlap() && dense.area == nullptr && (call.overlap || x.area != nullptr)};
    if (call.weight.dense()) piece.weight.type = dense_of(dense_area_.type);
    for_each_range(x.whole.rows, x.rows_at_once(), [&](Range tokens) {
      piece.x = fetch(call, x, batches, tokens);
      piece.epilogue.rows = tokens.first + tokens.count;
      for_each_range(dense.whole.rows, dense.rows_at_once(), [&](Range rows) {
        piece.dense = fetch(call, dense, batches, rows);
        piece.weight.n = rows.count;
        gemm_->multiply(piece);
      });
    });
  }

  [[nodiscard]] Operand fetch(const LinearCall& call, const Source& source, Range batches, Range rows) const {
    Operand from = source.whole;
    from.matrix = from.matrix.of_batch(batches.first);
    from.scales = from.scales.from(batches.first, 0);
    if (source.area == nullptr) return from;

    const StagingArea& area = *source.area;
    uint8_t* memory = static_cast<uint8_t*>(call.workspace) + area.offset;
    const int columns = call.weight.packed_k;
    const int copies = source.differs_by_batch() ? batches.count : 1;
    const int batch_rows = copies > 1 ? rows.count : 0;
    const bool overlap = call.overlap && gemm_->can_overlap();
    const RowSource rows_from{
        from.matrix, rows.first, from.in_halves, call.weight, call.weight.column_map(call.packed), source.smoothing};
    auto* by_row = area.scales_rows ? reinterpret_cast<float*>(memory + area.matrix_bytes) : nullptr;
    Operand staged{.matrix = {memory, columns, 1, area.type, true, int64_t{batch_rows} * columns * size_of(area.type)},
                   .first = rows.first,
                   .rows = rows.count,
                   .columns = columns};
    if (is_quantized(area.type)) {
      const RowScales made{.column = {.data = by_row,
                                      .row_stride = 1,
                                      .column_stride = area.rows,
                                      .batch_bytes = batch_rows * int64_t{sizeof(float)}},
                           .by_blocks = scales_blocks_};
      staged.scales = is_quantized(from.matrix.type) ? from.scales.from(0, rows.first) : made;
      const QuantizeParams params{rows_from, from.scales, staged.matrix, made};
      staging_.launch(quantize_launch(rows.count, columns, copies, overlap, call.stream), &params);
      return staged;
    }
    staged.factors = {by_row, rows.count, batch_rows};
    const StageParams params{rows_from, area.rounding, staged.matrix, staged.factors};
    staging_.launch({.grid_x = rows.count,
                     .grid_y = area.scales_rows ? 1 : ceil_div(columns, kStagingThreads * kOctet),
                     .grid_z = copies,
                     .threads = kStagingThreads,
                     .overlap = overlap,
                     .stream = call.stream},
                    &params);
    return staged;
  }

  const GpuDevice& device_;
  std::unique_ptr<Gemm> gemm_;
  StagingArea x_area_;
  StagingArea dense_area_;
  Kernel staging_;
  bool scales_blocks_;
};

}  // namespace

std::unique_ptr<PlanOf<LinearCall>> make_plan(const LinearSpec& spec, const GpuDevice& device) {
  return std::make_unique<GpuLinearPlan>(device, spec);
}

}  // namespace tw::gpu
