// The host side of the Hopper grouped GEMM: it loads a plan's kernels, makes their tensor maps and launches them.
#include "cuda/gemm/hopper/gemm.h"
#include "cuda/gemm/hopper/grouped_params.h"
#include "cuda/gemm/hopper/grouped_schedule.h"
#include "cuda/gemm/hopper/operands.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

NextExperts next_experts(const GroupedPiece& grouped, int blocks) {
  constexpr int64_t kMostBytes = 20 << 20;  // More would not stay in L2 until they are read.
  const Stack& next = grouped.next;
  if (next.data == nullptr || next.stride * grouped.lone.choices > kMostBytes) return {};
  const auto bytes = static_cast<int>(next.stride);
  return {next.data, bytes, round_up(ceil_div(bytes, blocks), 128)};
}

class GroupedWgmmaGemm final : public GroupedGemm {
 public:
  GroupedWgmmaGemm(const GpuDevice& device, const LinearSpec& spec)
      : compute_(spec.compute), selector_(spec, tiles_of(grouped_hopper_manifest()), processor_limits(device)) {
    for (const WgmmaChoice& choice : selector_.choices()) {
      kernels_.try_emplace(choice.tile_index, device, grouped_hopper_manifest()[choice.tile_index].kernel,
                           selector_.limits().shared_per_block(1));
    }
  }

  [[nodiscard]] int32_t family() const override { return TW_FAMILY_TUNED; }
  [[nodiscard]] ValueType x_type() const override { return element_of(compute_); }
  [[nodiscard]] bool reads_in_place(const Operand& operand) const override { return suits_tma(operand); }

  [[nodiscard]] TileCut cut(const WeightLayout& weight, ExpertLoad load) const override {
    return selector_.best(weight, load).cut;
  }
  [[nodiscard]] std::vector<std::string> kernel_names(const WeightLayout& weight, ExpertLoad load) const override {
    std::vector<std::string> names;
    for (const GroupedSchedule& choice : selector_.ranked(weight, load)) names.push_back(choice.name());
    return names;
  }

  void multiply(const GroupedPiece& grouped) const override {
    const Piece piece = grouped.first_expert();
    const WeightLayout& weight = piece.weight;
    const auto [index, tile, cut, schedule, time] = selector_.best(weight, grouped.load);
    GroupedWgmmaParams params{.work = grouped.work(schedule.row_blocks * kSlabRows),
                              .gemm = product_params(piece, compute_, schedule, grouped.product.stack.experts, false)};
    params.gemm.expert_bytes = grouped.product.stack.stride;
    params.gemm.dense_shape.batched = false;  // The kernel names the expert itself.
    params.gemm.early_slabs = -1;
    for (int i = 0; i <= tile.width_index(cut.tokens); ++i) {
      const TiledMatrix x = tile_x(piece.x.in_pairs(), 1, tile.with_tokens(tile.widths[i]), schedule);
      params.x[i] = x.map();
      params.gemm.x_shape = x.shape();
    }
    const int64_t most_units = int64_t{grouped.list.capacity} * schedule.row_units;
    const auto blocks = static_cast<int>(min_of<int64_t>(most_units, selector_.limits().processors));
    params.next = next_experts(grouped, blocks);
    kernels_.at(index).launch({.grid_x = blocks,
                               .threads = tile.threads(),
                               .shared_bytes = schedule.shared_bytes,
                               .overlap = grouped.overlap,
                               .stream = grouped.stream},
                              &params);
  }

 private:
  ComputeType compute_;
  GroupedSelector selector_;
  std::map<int, Kernel> kernels_;  // By their rows of the manifest.
};

}  // namespace

std::unique_ptr<GroupedGemm> make_grouped_hopper_gemm(const GpuDevice& device, const LinearSpec& spec) {
  return std::make_unique<GroupedWgmmaGemm>(device, spec);
}

}  // namespace tw::gpu
