// The host side of the portable grouped GEMM: it loads a plan's kernels and launches them.
#include <bit>
#include <cmath>

#include "cuda/gemm/portable/gemm.h"
#include "cuda/gemm/portable/grouped_params.h"
#include "cuda/gemm/portable/operands.h"

namespace tw::gpu {
namespace {

// Kernels are chosen as for a batch of linear layers. Each has a standard deviation more tokens than the mean, since a
// second tile costs more than a wider one.
int tokens_of(ExpertLoad load) { return static_cast<int>(std::lround(load.tokens + std::sqrt(load.tokens - 1))); }
int batches_of(ExpertLoad load) { return static_cast<int>(std::lround(load.experts)); }

class GroupedPortableGemm final : public GroupedGemm {
 public:
  GroupedPortableGemm(const GpuDevice& device, const LinearSpec& spec, int family)
      : family_(family), rounding_(spec.compute), kernels_(device, spec, family, grouped_portable_manifest()) {}

  [[nodiscard]] int32_t family() const override { return family_; }
  [[nodiscard]] ValueType x_type() const override { return element_of(multiplied_in(family_, rounding_)); }
  [[nodiscard]] bool reads_in_place(const Operand& x) const override { return suits_async_copies(x); }

  [[nodiscard]] TileCut cut(const WeightLayout& weight, ExpertLoad load) const override {
    const int tokens = choose(weight, load).tile.tokens;
    return {tokens, std::countr_zero(static_cast<unsigned>(tokens))};
  }
  [[nodiscard]] std::vector<std::string> kernel_names(const WeightLayout& weight, ExpertLoad load) const override {
    std::vector<std::string> names;
    for (const PortableSelection& choice : kernels_.selector.ranked(weight, tokens_of(load), batches_of(load)))
      names.push_back(choice.name());
    return names;
  }

  void multiply(const GroupedPiece& grouped) const override {
    const Stack& stack = grouped.product.stack;
    const auto [index, tile, parts, clocks] = choose(stack.layout, grouped.load);
    GroupedPortableParams params{grouped.work(tile.rows()), product_params(grouped.first_expert(), tile, rounding_)};
    params.gemm.expert_bytes = stack.stride;
    kernels_.by_index.at(index).launch({.grid_x = grouped.list.capacity * params.work.row_units,
                                        .threads = tile.threads(),
                                        .shared_bytes = tile.shared_bytes(stack.layout.slab_bytes()),
                                        .overlap = grouped.overlap,
                                        .stream = grouped.stream},
                                       &params);
  }

 private:
  [[nodiscard]] PortableSelection choose(const WeightLayout& weight, ExpertLoad load) const {
    return kernels_.selector.best(weight, tokens_of(load), batches_of(load));
  }

  int family_;
  ComputeType rounding_;
  PortableKernels kernels_;
};

}  // namespace

std::unique_ptr<GroupedGemm> make_grouped_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family) {
  return std::make_unique<GroupedPortableGemm>(device, spec, family);
}

}  // namespace tw::gpu
