// The linear layer on a GPU. A plan chooses a family of GEMM kernels. A run is cut into launches, and an operand that
// those kernels cannot read in place is first staged: copied to the workspace, in the type and order that they need.
#include <algorithm>

#include "common/util/range.h"
#include "cuda/gemm/hopper/gemm.h"
#include "cuda/gemm/portable/gemm.h"
#include "cuda/gemm/portable/selector.h"
#include "cuda/ops/linear/stager.h"
#include "cuda/runtime/planners.h"

namespace tw::gpu {
namespace {

// The spec as kernels see it: in a type that the architecture multiplies, and with a dense weight of that type.
LinearSpec as_read(const GpuDevice& device, LinearSpec spec) {
  spec.compute = device.weight_rounding(spec.compute);
  if (spec.weight.dense() && spec.compute != ComputeType::kF32) spec.weight.type = dense_of(element_of(spec.compute));
  return spec;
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
  const Stager* stager;
  Matrix smoothing;
  RowNorm norm;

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
        x_area_(x_area_for(device, *gemm_, spec.compute)),
        x_stager_(device, spec.compute, spec.normalizes),
        dense_stager_(device, spec.compute) {
    x_area_.scales_blocks = spec.scales_blocks;
    if (spec.scales_blocks) x_area_.scales_each = spec.weight.slabs();
    x_area_.reserve(spec.max_m, spec.weight.planned_k());
    dense_area_.offset = x_area_.end();
    if (!spec.weight.dense()) return;
    dense_area_.type = element_of(as_read(device, spec).weight.type);
    dense_area_.rounding = ValueType::kF32;  // The store rounds it, once it is in range.
    dense_area_.scales_rows = dense_area_.type == ValueType::kF16 && spec.weight.type != WeightType::kDenseF16;
    dense_area_.reserve(int64_t{spec.weight.n} * spec.batches, spec.weight.packed_k, kDensePieceRows);
  }

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return dense_area_.end() + gemm_->scratch_bytes(); }

  tw_status describe(int32_t m, int64_t rank, tw_kernel_info* info, tw_error* error) const noexcept override {
    return guarded(error, [&] { describe_kernels(gemm_->family(), gemm_->kernel_names(m), rank, info); });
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
               &x_stager_,
               call.smoothing,
               call.norm};
      Source dense{{.matrix = call.dense, .rows = weight.n, .columns = weight.k, .in_halves = weight.gated},
                   &dense_area_,
                   &dense_stager_};
      const bool changes = weight.gathered || call.smoothing.data != nullptr || call.norm.exists();
      if (!changes && call.x.type == x_area_.rounding && is_ready(x)) x.area = nullptr;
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
                .overlap = gemm_->can_overlap() && dense.area == nullptr && (call.overlap || x.area != nullptr),
                .scratch = static_cast<uint8_t*>(call.workspace) + dense_area_.end(),
                .next = call.next};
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

    const RowSource rows_from{
        from.matrix,      rows.first, from.in_halves, call.weight, call.weight.column_map(call.packed),
        source.smoothing, {},         source.norm};
    return source.stager->stage(*source.area,
                                {rows_from, from.scales, rows.count, source.differs_by_batch() ? batches.count : 1,
                                 call.workspace, call.stream, call.overlap && gemm_->can_overlap()});
  }

  const GpuDevice& device_;
  std::unique_ptr<Gemm> gemm_;
  StagingArea x_area_;
  StagingArea dense_area_;
  Stager x_stager_;
  Stager dense_stager_;
};

}  // namespace

std::unique_ptr<PlanOf<LinearCall>> make_plan(const LinearSpec& spec, const GpuDevice& device) {
  return std::make_unique<GpuLinearPlan>(device, spec);
}

}  // namespace tw::gpu
