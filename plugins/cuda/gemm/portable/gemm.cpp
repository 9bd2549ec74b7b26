// The host side of the portable GEMM: it loads a plan's kernels and launches them.
#include "cuda/gemm/portable/gemm.h"

#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/portable/selector.h"
#include "cuda/gemm/shared/output_paths.h"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

PortableRows rows_of(const Operand& operand, int rows_in_a_step) {
  return {.data = operand.matrix.data,
          .batch_bytes = operand.matrix.batch_bytes,
          .stride = static_cast<int32_t>(operand.matrix.row_stride * rows_in_a_step),
          .rows = operand.rows,
          .columns = operand.columns,
          .first = operand.first,
          .factors = operand.factors};
}

class PortableGemm final : public Gemm {
 public:
  PortableGemm(const GpuDevice& device, const LinearSpec& spec, int family)
      : family_(family),
        rounding_(spec.compute),
        selector_(spec, family, tiles_of(portable_manifest()),
                  {.processors = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                   .shared_per_processor = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                   .shared_per_block = device.shared_per_block()}),
        kernels_(portable_manifest().size()) {
    for (const PortableSelection& choice : selector_.choices())
      kernels_[choice.index] = Kernel(device, portable_manifest()[choice.index].kernel, device.shared_per_block());
  }

  [[nodiscard]] int32_t family() const override { return family_; }
  [[nodiscard]] ValueType x_type() const override { return element_of(multiplied_in(family_, rounding_)); }
  [[nodiscard]] bool can_overlap() const override { return false; }

  [[nodiscard]] bool reads_in_place(const Operand& x) const override {
    constexpr int64_t kMaxStride = 1 << 22;  // A tile's offsets have 32 bits.
    return x.matrix.vectorizable && std::abs(x.matrix.row_stride) <= kMaxStride &&
           x.columns * size_of(x.matrix.type) % 16 == 0 && x.lead == 0;
  }

  [[nodiscard]] std::vector<std::string> kernel_names(int m) const override {
    std::vector<std::string> names;
    for (const PortableSelection& choice : selector_.ranked(m)) names.push_back(choice.name());
    return names;
  }

  void multiply(const Piece& piece) const override {
    const WeightLayout& weight = piece.weight;
    const Operand& dense = piece.dense;
    const PortableSelection choice = selector_.best(weight, piece.x.rows, piece.batches, piece.ortho.cells != nullptr);
    const Tile& tile = choice.tile;
    const bool patched = piece.ortho.cells != nullptr && tile.patches();
    PortableParams params{.x = rows_of(piece.x.in_pairs(), 1),
                          .packed = piece.packed,
                          .block_bytes = weight.block_bytes(),
                          .slab_bytes = weight.slab_bytes(),
                          .slabs = weight.slabs(),
                          .row_blocks = weight.row_blocks(),
                          .token_tiles = ceil_div(piece.x.rows, tile.tokens),
                          .stage_bytes = tile.stage_bytes(weight.slab_bytes()),
                          .rounding = element_of(rounding_),
                          .plain = has_all(kPlainPath, features_of(piece.epilogue, tile.compute)),
                          .decode = plan_decode(weight, rounding_, patched),
                          .correction = piece.correction(patched ? patch_limit(weight, rounding_) : 0),
                          .row_bounds = weight.row_bounds(piece.packed),
                          .x_scales = piece.x.scales,
                          .dense = rows_of(dense, dense.in_halves ? 1 : 2),
                          .second_row = dense.matrix.row_stride * (dense.in_halves ? dense.rows / 2 : 1),
                          .epilogue = piece.epilogue};
    if (piece.x.factors.data != nullptr) std::swap(params.weight_factor, params.decode.inverse_range_factor);
    // The limit on M x N keeps the grid below 2^31.
    kernels_[choice.index].launch({.grid_x = params.token_tiles * ceil_div(weight.n, tile.rows()),
                                   .grid_z = piece.batches,
                                   .threads = tile.threads(),
                                   .shared_bytes = tile.shared_bytes(weight.slab_bytes()),
                                   .stream = piece.stream},
                                  &params);
  }

 private:
  int family_;
  ComputeType rounding_;
  PortableSelector selector_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Gemm> make_portable_gemm(const GpuDevice& device, const LinearSpec& spec, int family) {
  return std::make_unique<PortableGemm>(device, spec, family);
}

}  // namespace tw::gpu
