// Plans the linear layer, stages x as FP32 in the weight's own column order, and shares the tiles among threads.
#include <algorithm>
#include <vector>

#include "common/util/error.h"
#include "common/util/range.h"
#include "cpu/planners.h"
#include "cpu/rows.h"
#include "cpu/tile.h"

namespace tw::cpu {
namespace {

// Rows of x that are staged at once, which bounds the workspace.
constexpr int kStagedRows = 4 * kTileTokens;

// One cache line more than the row, so that rows of a power-of-two length do not compete for the same cache sets.
// In mode a8 it holds the row's scale.
int64_t staged_pitch(int64_t columns) { return columns + 16; }

// `columns` are packed ones, in whole panels.
template <typename Round>
void stage_columns(const LinearCall& call, const InputRow& input, Range columns, float* staged, const Round& round) {
  const WeightLayout& weight = call.weight;
  const auto* column_map = weight.column_map(call.packed);
  for (int panel = columns.first; panel < columns.first + columns.count; panel += kPanelColumns) {
#pragma GCC unroll 8
    for (int i = 0; i < kPanelColumns; ++i) {
      const int column = weight.source_column(column_map, panel + (weight.dense() ? i : column_of_byte(i)));
      staged[panel + i] = column < 0 ? 0.0F : round(input[column]);
    }
  }
}

// With its scales multiplied in, which differs from scaling each slab's sum only by FP32's rounding.
void stage_fp8(const LinearCall& call, bool scales_blocks, int batch, const InputRow& input, float* staged) {
  const WeightLayout& weight = call.weight;
  for_each_range(weight.packed_k, scales_blocks ? kScaleBlockColumns : weight.packed_k, [&](Range block) {
    if (input.x.type == ValueType::kFp8) {
      const RowScales& given = call.x_scales;
      const float scale = given.by_blocks
                              ? given.address(batch, input.row)[block.first / kScaleBlockColumns * given.block_stride()]
                              : given.at(batch, input.row);
      stage_columns(call, input, block, staged, [scale](float value) { return value * scale; });
      return;
    }
    const uint32_t largest = input.largest({block.first, std::min(block.count, weight.k - block.first)});
    const float scale = row_scale(largest, ValueType::kFp8, call.x_scales, batch, input.row);
    stage_columns(call, input, block, staged, [scale, inverse = 1 / scale](float value) {
      return from_float8(round_to_fp8(value * inverse), Float8::kE4m3) * scale;
    });
  });
}

void stage_row(const LinearCall& call, const LinearSpec& spec, int batch, int64_t row, float* staged) {
  const InputRow input{call.x.of_batch(batch), row, call.smoothing};
  const ValueType type = element_of(spec.compute);
  const Range all{0, call.weight.packed_k};
  float& scale = staged[all.count];
  if (type == ValueType::kFp8) {
    stage_fp8(call, spec.scales_blocks, batch, input, staged);
  } else if (type == input.x.type && call.smoothing.data == nullptr) {
    if (type == ValueType::kInt8) scale = call.x_scales.at(batch, row);
    stage_columns(call, input, all, staged, [](float value) { return value; });
  } else if (type == ValueType::kInt8) {
    scale = row_scale(input.largest({0, call.weight.k}), type, call.x_scales, batch, row);
    stage_columns(call, input, all, staged,
                  [inverse = 1 / scale](float value) { return static_cast<float>(round_to_int8(value * inverse)); });
  } else {
    stage_columns(call, input, all, staged, [&](float value) { return round_to(value, type); });
  }
}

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
      stage_row(call, spec_, batches.first + static_cast<int>(row / rows.count), rows.first + row % rows.count,
                staged + row * pitch);
    });

    const int blocks = call.weight.row_blocks();
    const int token_tiles = ceil_div(rows.count, kTileTokens);
    const int tokens = ceil_div(rows.count, token_tiles);
    pool_.for_each(int64_t{batches.count} * token_tiles * blocks, [&](int64_t index) {
      const auto batch = static_cast<int>(index / blocks / token_tiles);
      const int token = static_cast<int>(index / blocks % token_tiles) * tokens;
      kernels_.front().run(call, Tile{.x = staged + (batch * rows.count + token) * pitch,
                                      .pitch = pitch,
                                      .batch = batches.first + batch,
                                      .first_token = rows.first + token,
                                      .tokens = std::min(tokens, rows.count - token),
                                      .row_block = static_cast<int>(index % blocks),
                                      .int8 = spec_.compute == ComputeType::kInt8});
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
  if (spec.family != TW_FAMILY_DEFAULT && spec.family != TW_FAMILY_STANDARD) {
    unsupported("attrs.family asks for tensor cores, but the cpu plugin has none; use TW_FAMILY_STANDARD");
  }
  std::vector<TileKernel> kernels = tile_kernels();
  if (spec.kernel != nullptr) {
    std::erase_if(kernels, [&](const TileKernel& kernel) { return std::string_view(kernel.name) != spec.kernel; });
    if (kernels.empty()) {
      unsupported("attrs.kernel is \"", spec.kernel, "\", which this CPU lacks; tw_plan_get_kernel lists the names");
    }
  }
  return std::make_unique<CpuLinearPlan>(spec, std::move(kernels), pool);
}

std::unique_ptr<PlanOf<QuantizeRowsCall>> make_plan(const QuantizeRowsSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("quantize_rows", quantize_rows, pool);
}

}  // namespace tw::cpu
