// The host side of the portable GEMM: it loads a plan's kernels and launches them.
#include "cuda/gemm/portable/gemm.h"

#include "cuda/gemm/portable/operands.h"
#include "cuda/gemm/shared/output_paths.h"

namespace tw::gpu {
namespace {

class PortableGemm final : public Gemm {
 public:
  PortableGemm(const GpuDevice& device, const LinearSpec& spec, int family)
      : family_(family),
        rounding_(spec.compute),
        can_overlap_(device.architecture().has(Feature::kDependentLaunch)),
        kernels_(device, spec, family, portable_manifest()),
        finish_(device, finish_parts_kernel(), 0) {}

  [[nodiscard]] int32_t family() const override { return family_; }
  [[nodiscard]] ValueType x_type() const override { return element_of(multiplied_in(family_, rounding_)); }
  [[nodiscard]] bool can_overlap() const override { return can_overlap_; }
  [[nodiscard]] int64_t scratch_bytes() const override { return kernels_.selector.partial_bytes(); }

  [[nodiscard]] bool reads_in_place(const Operand& x) const override { return suits_async_copies(x); }

  [[nodiscard]] std::vector<std::string> kernel_names(int m) const override {
    std::vector<std::string> names;
    for (const PortableSelection& choice : kernels_.selector.ranked(m)) names.push_back(choice.name());
    return names;
  }

  void multiply(const Piece& piece) const override {
    const WeightLayout& weight = piece.weight;
    const PortableSelection choice =
        kernels_.selector.best(weight, piece.x.rows, piece.batches, piece.ortho.cells != nullptr);
    const Tile& tile = choice.tile;
    PortableParams params = product_params(piece, tile, rounding_);
    params.plain = choice.parts == 1 && has_all(kPlainPath, features_of(piece.epilogue, tile.compute));
    params.overlaps = piece.overlap;
    if (choice.parts > 1) {
      params.part_slabs = choice.part_slabs(weight);
      params.partials = {static_cast<float*>(piece.scratch), choice.parts, ceil_div(weight.n, kBandRows),
                         ceil_div(piece.x.rows, kChunkTokens)};
    }
    // The limit on M x N keeps the grid below 2^31.
    kernels_.by_index.at(choice.index)
        .launch({.grid_x = params.token_tiles * ceil_div(weight.n, tile.rows()),
                 .grid_y = choice.parts,
                 .grid_z = piece.batches,
                 .threads = tile.threads(),
                 .shared_bytes = tile.shared_bytes(weight.slab_bytes()),
                 .overlap = piece.overlap,
                 .stream = piece.stream},
                &params);
    if (choice.parts == 1) return;
    finish_.launch({.grid_x = ceil_div(params.partials.bands, kFinishWarps),
                    .grid_y = params.partials.chunks,
                    .threads = kFinishWarps * 32,
                    .overlap = can_overlap_,
                    .stream = piece.stream},
                   &params);
  }

 private:
  int family_;
  ComputeType rounding_;
  bool can_overlap_;
  PortableKernels kernels_;
  Kernel finish_;
};

}  // namespace

std::unique_ptr<Gemm> make_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family) {
  return std::make_unique<PortableGemm>(device, spec, family);
}

}  // namespace tw::gpu
