// Plans the linear layer, and shares its rows and tiles among threads.
#include <algorithm>
#include <vector>

#include "common/util/error.h"
#include "common/util/range.h"
#include "cpu/planners.h"
#include "cpu/rows.h"
#include "cpu/staging.h"

namespace tw::cpu {
namespace {

class CpuLinearPlan final : public PlanOf<LinearCall> {
 public:
  CpuLinearPlan(const LinearSpec& spec, std::vector<TileKernel> kernels, ThreadPool& pool)
      : workspace_size_(std::min(spec.max_m, kStagedRows) * staged_pitch(spec.weight.planned_k()) * sizeof(float)),
        spec_(spec),
        kernels_(std::move(kernels)),
        pool_(pool) {}

  [[nodiscard]] uint64_t workspace_size() const noexcept override { return workspace_size_; }

  tw_status describe(int32_t /*m*/, int64_t rank, tw_kernel_info* info, tw_error* /*error*/) const noexcept override {
    info->family = TW_FAMILY_STANDARD;
    info->candidates = std::ssize(kernels_);
    if (rank < info->candidates) copy_text(info->name, kernels_[rank].name);
    return TW_OK;
  }

  tw_status run(const LinearCall& call, tw_error* error) const noexcept override {
    return guarded(error, [&] {
      for_each_range(call.batches, std::max(kStagedRows / call.epilogue.rows, 1), [&](Range batches) {
        for_each_range(call.epilogue.rows, kStagedRows, [&](Range rows) { run_rows(call, batches, rows); });
      });
    });
  }

 private:
  void run_rows(const LinearCall& call, Range batches, Range rows) const {
    auto* staged = static_cast<float*>(call.workspace);
    const int64_t pitch = staged_pitch(call.weight.packed_k);
    pool_.for_each(int64_t{batches.count} * rows.count, [&](int64_t row) {
      kernels_.front().stage(call, spec_, batches.first + static_cast<int>(row / rows.count),
                             rows.first + row % rows.count, staged + row * pitch);
    });

    const int blocks = call.weight.row_blocks();
    const int token_tiles = ceil_div(rows.count, kTileTokens);
    const int tokens = ceil_div(rows.count, token_tiles);
    pool_.for_each_in_runs(int64_t{batches.count} * token_tiles * blocks, [&](int64_t index) {
      const auto batch = static_cast<int>(index / blocks / token_tiles);
      const int token = static_cast<int>(index / blocks % token_tiles) * tokens;
      const Tile tile{.x = staged + (batch * rows.count + token) * pitch,
                      .columns = call.weight.packed_k,
                      .batch = batches.first + batch,
                      .first_token = rows.first + token,
                      .tokens = std::min(tokens, rows.count - token),
                      .row_block = static_cast<int>(index % blocks),
                      .int8 = spec_.compute == ComputeType::kInt8};
      Sums sums;
      kernels_.front().run(call, tile, sums);
      kernels_.front().finish(call.epilogue.of_batch(tile.batch), tile, sums);
    });
  }

  uint64_t workspace_size_;
  LinearSpec spec_;
  std::vector<TileKernel> kernels_;
  ThreadPool& pool_;
};

}  // namespace

// Every kernel is batch-invariant: an output's order of additions depends on K alone.
std::unique_ptr<PlanOf<LinearCall>> make_plan(const LinearSpec& spec, ThreadPool& pool) {
  expect_standard_family(spec.family);
  return std::make_unique<CpuLinearPlan>(spec, tile_kernels(spec.kernel), pool);
}

std::unique_ptr<PlanOf<QuantizeRowsCall>> make_plan(const QuantizeRowsSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("quantize_rows", quantize_rows, pool);
}

}  // namespace tw::cpu
