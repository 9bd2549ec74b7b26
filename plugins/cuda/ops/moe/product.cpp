#include "cuda/ops/moe/product.h"

#include <algorithm>
#include <cmath>

#include "cuda/gemm/hopper/gemm.h"
#include "cuda/gemm/portable/gemm.h"
#include "cuda/gemm/portable/selector.h"

namespace tw::gpu {
namespace {

int family_for_experts(const LinearSpec& spec) {
  if (spec.family == TW_FAMILY_WMMA) unsupported("attrs.family is TW_FAMILY_WMMA, which has no kernels for experts");
  // To convert a dense stack would be to read its idle experts. The standard family takes every type as it is.
  const bool converts = spec.weight.dense() && element_of(spec.weight.type) != element_of(spec.compute);
  if (!converts || spec.compute == ComputeType::kF32) return choose_family(spec);
  if (spec.family == TW_FAMILY_TUNED) {
    unsupported("attrs.family asks for tensor cores, which multiply ", name_of(spec.compute),
                " here, but the experts are ", name_of(element_of(spec.weight.type)),
                "; convert them, or name no family");
  }
  return TW_FAMILY_STANDARD;
}

std::unique_ptr<GroupedGemm> make_gemm(const GpuDevice& device, const ExpertOptions& options,
                                       const WeightLayout& weight) {
  const LinearSpec spec{.weight = weight,
                        .compute = device.weight_rounding(options.compute),
                        .family = options.family,
                        .batch_invariant = options.batch_invariant,
                        .kernel = options.kernel};
  const int family = family_for_experts(spec);
  if (family == TW_FAMILY_TUNED && device.architecture().has(Feature::kWgmma))
    return make_grouped_hopper_gemm(device, spec);
  return make_grouped_portable_gemm(device, spec, family);
}

}  // namespace

int rows_at_once(int experts, int64_t row_bytes) {
  constexpr int kRowsEach = 1024;     // Of an expert. More would make its product no more efficient.
  constexpr int kMostRows = 1 << 16;  // Every block of the sort counts them all.
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  return static_cast<int>(
      std::clamp<int64_t>(kMostBytes / row_bytes, kMaxTopK, std::min(experts * kRowsEach, kMostRows)));
}

ExpertLoad expected_load(int tokens, int top_k, int experts) {
  const double idle_share = std::pow(1 - std::min(1.0 * top_k / experts, 1.0), tokens);
  const double busy = std::max(experts * (1 - idle_share), 1.0);
  return {busy, std::max(1.0 * tokens * top_k / busy, 1.0)};
}

GroupedProduct::GroupedProduct(const GpuDevice& device, const ExpertOptions& options, const WeightLayout& planned)
    : planned_(planned),
      experts_(options.experts),
      overlaps_(device.architecture().has(Feature::kDependentLaunch)),
      gemm_(make_gemm(device, options, planned)),
      stager_(device, options.compute),
      area_(x_area_for(device, *gemm_, options.compute)) {}

void GroupedProduct::reserve(WorkspaceLayout& workspace, int rows, int64_t other_row_bytes) {
  area_.rows = rows + kSpareRows;
  area_.matrix_bytes = area_.rows * staged_row_bytes();
  area_.offset = workspace.take(std::max(area_.end(), rows * other_row_bytes));
  const TileCut narrowest{kChunkTokens};
  list_offset_ = workspace.take(narrowest.most_tiles(rows, experts_) * int64_t{sizeof(ListEntry)});
}

TileList GroupedProduct::list(const Stack& stack, const Pass& pass) const {
  const TileCut cut = gemm_->cut(stack.layout, pass.load);
  if (pass.lone.exists()) return {nullptr, pass.rows, cut};
  return {part_of<ListEntry>(pass.workspace, list_offset_), cut.most_tiles(pass.rows, experts_), cut};
}

bool GroupedProduct::keeps_values(const Stack& stack, const Matrix& x) const {
  return !stack.layout.gathered && !area_.scales_rows && x.type == area_.rounding && x.type == area_.type;
}

bool GroupedProduct::reads_in_place(const Stack& stack, const Operand& x) const {
  return keeps_values(stack, x.matrix) && gemm_->reads_in_place(x);
}

bool GroupedProduct::takes_plain_copies(const Stack& stack, const Matrix& x) const {
  const WeightLayout& weight = stack.layout;
  return keeps_values(stack, x) && size_of(x.type) == 2 && x.vectorizable && weight.k % kOctet == 0 && weight.lead == 0;
}

Operand GroupedProduct::staged(const Stack& stack, const Pass& pass) const {
  return Stager::place(
      area_, {.source = {.weight = stack.layout}, .rows = pass.rows + kSpareRows, .workspace = pass.workspace});
}

void GroupedProduct::stage(const Stack& stack, const Matrix& from, bool in_order, const Pass& pass) const {
  const RowSource source{.from = from,
                         .weight = stack.layout,
                         .column_map = stack.layout.column_map(stack.data),
                         .sorted = {pass.sorted, stack.stride / int64_t{sizeof(int32_t)}, in_order}};
  stager_.stage(area_, {source, {}, pass.rows, 1, pass.workspace, pass.stream, overlaps_});
}

void GroupedProduct::multiply(const ExpertProduct& product, const Operand& x, const Matrix& y, const TileList& list,
                              bool list_is_ready, const Pass& pass) const {
  gemm_->multiply({x, product, y, pass.load, list, list_is_ready, pass.stream, overlaps_, pass.lone, {}});
}

void GroupedProduct::multiply_lone(const MoeCall& call, const Operand& x, const Matrix& y, const Pass& pass) const {
  LoneToken lone = pass.lone;
  lone.reads_x = true;
  gemm_->multiply({x, call.up, y, pass.load, list(call.up.stack, pass), false, pass.stream, overlaps_ && call.overlap,
                   lone, call.down.stack});
}

}  // namespace tw::gpu
