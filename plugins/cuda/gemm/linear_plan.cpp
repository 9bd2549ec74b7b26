#include <algorithm>

#include "cuda/gemm/gemm.h"
#include "cuda/gemm/stage_x.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

// An x that needs staging goes through the workspace in pieces of about this size.
constexpr int64_t kStagedBytes = int64_t{32} << 20;
constexpr int kStagedRowMultiple = 256;

int staged_rows(const LinearSpec& spec, FloatType type) {
  const int64_t fitting = kStagedBytes / size_of(type) / spec.weight.packed_k / kStagedRowMultiple * kStagedRowMultiple;
  return static_cast<int>(std::min<int64_t>(spec.max_m, std::max<int64_t>(fitting, kStagedRowMultiple)));
}

class GpuLinearPlan final : public LinearPlan {
 public:
  GpuLinearPlan(const GpuDevice& device, const LinearSpec& spec, std::unique_ptr<Gemm> gemm)
      : device_(device),
        gemm_(std::move(gemm)),
        compute_(spec.compute),
        scales_rows_(compute_ == FloatType::kBf16 && gemm_->x_type() == FloatType::kF16),
        staged_rows_(staged_rows(spec, gemm_->x_type())),
        staged_bytes_(int64_t{staged_rows_} * spec.weight.planned_k() * size_of(gemm_->x_type())),
        stage_(device, stage_x_kernel(), 0) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override {
    return staged_bytes_ + (scales_rows_ ? staged_rows_ * sizeof(float) : 0);
  }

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
      const Activations whole{call.x, 0, call.epilogue.rows, call.weight.k, call.weight.lead};
      if (!call.weight.gathered && is_ready(call.x.type) && gemm_->reads_in_place(whole)) {
        gemm_->multiply(call, whole, call.overlap && gemm_->can_overlap());
        return;
      }
      for (int first = 0; first < whole.rows; first += staged_rows_) {
        // The product may always overlap its own staging kernel, which writes no weights.
        gemm_->multiply(call, stage(call, first, std::min(staged_rows_, whole.rows - first)), gemm_->can_overlap());
      }
    });
  }

 private:
  [[nodiscard]] bool is_ready(FloatType type) const { return type == compute_ && type == gemm_->x_type(); }

  [[nodiscard]] Activations stage(const LinearCall& call, int first, int rows) const {
    const int columns = call.weight.packed_k;
    const StageParams params{
        .x = call.x,
        .first_row = first,
        .weight = call.weight,
        .column_map = reinterpret_cast<const int32_t*>(call.packed + call.weight.column_map_offset()),
        .rounding = compute_,
        .staged = {call.workspace, columns, 1, gemm_->x_type(), true},
        .row_factors =
            scales_rows_ ? reinterpret_cast<float*>(static_cast<uint8_t*>(call.workspace) + staged_bytes_) : nullptr};
    stage_.launch({.grid_x = rows,
                   .grid_y = scales_rows_ ? 1 : ceil_div(columns, StagedCopy::kColumns),
                   .threads = StagedCopy::kThreads,
                   .overlap = call.overlap && gemm_->can_overlap(),
                   .stream = call.stream},
                  &params);
    return {params.staged, first, rows, columns, 0, params.row_factors};
  }

  const GpuDevice& device_;
  std::unique_ptr<Gemm> gemm_;
  FloatType compute_;
  bool scales_rows_;  // BF16 on tensor cores that have only FP16.
  int staged_rows_;
  int64_t staged_bytes_;
  Kernel stage_;
};

}  // namespace

std::unique_ptr<LinearPlan> make_linear_plan(const GpuDevice& device, const LinearSpec& spec,
                                             std::unique_ptr<Gemm> gemm) {
  return std::make_unique<GpuLinearPlan>(device, spec, std::move(gemm));
}

}  // namespace tw::gpu
