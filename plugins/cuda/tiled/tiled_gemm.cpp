#include "cuda/tiled/tiled_gemm.h"

#include "cuda/runtime/kernel.h"
#include "cuda/tiled/params.h"

namespace tw::gpu {
namespace {

class TiledGemm final : public Gemm {
 public:
  TiledGemm(const GpuDevice& device, const TiledLimits& limits, std::span<const TileEntry> entries,
            const LinearSpec& spec, int family)
      : family_(family),
        rounding_(device.weight_rounding(spec.compute)),
        selector_(spec, family, tiles_of(entries), limits),
        kernels_(entries.size()) {
    for (const TiledSelection& choice : selector_.choices()) {
      kernels_[choice.index] =
          Kernel(device, entries[choice.index].kernels[static_cast<int>(x_type())], limits.shared_per_block);
    }
  }

  [[nodiscard]] int32_t family() const override { return family_; }
  [[nodiscard]] FloatType x_type() const override {
    return family_ == TW_FAMILY_STANDARD ? FloatType::kF32 : rounding_;
  }
  [[nodiscard]] bool can_overlap() const override { return false; }

  [[nodiscard]] bool reads_in_place(const Activations& x) const override {
    constexpr int64_t kMaxStride = 1 << 23;  // A tile's offsets have 32 bits.
    return x.matrix.vectorizable && std::abs(x.matrix.row_stride) <= kMaxStride &&
           x.columns * size_of(x_type()) % 16 == 0 && x.lead == 0;
  }

  [[nodiscard]] std::vector<std::string> kernel_names(int m) const override {
    std::vector<std::string> names;
    for (const TiledSelection& choice : selector_.ranked(m)) names.push_back(choice.name());
    return names;
  }

  void multiply(const LinearCall& call, const Activations& x, bool /*overlap*/) const override {
    const WeightLayout& weight = call.weight;
    const TiledSelection choice = selector_.best(weight, x.rows);
    const Tile& tile = choice.tile;
    TiledParams params{.x = x.matrix.data,
                       .x_row_stride = static_cast<int32_t>(x.matrix.row_stride),
                       .x_rows = x.rows,
                       .x_columns = x.columns,
                       .packed = call.packed,
                       .block_bytes = weight.block_bytes(),
                       .slab_bytes = weight.slab_bytes(),
                       .slabs = weight.slabs(),
                       .row_blocks = weight.row_blocks(),
                       .token_tiles = ceil_div(x.rows, tile.tokens),
                       .stage_bytes = tile.stage_bytes(weight.slab_bytes()),
                       .first_token = x.first_token,
                       .rounding = rounding_,
                       .plain = is_plain(call.epilogue, x_type()),
                       .row_factors = x.row_factors,
                       .decode = plan_decode(weight, rounding_),
                       .epilogue = call.epilogue};
    params.epilogue.rows = x.first_token + x.rows;
    // The limit on M x N keeps the grid below 2^31.
    kernels_[choice.index].launch({.grid_x = params.token_tiles * ceil_div(weight.n, tile.rows()),
                                   .threads = tile.threads(),
                                   .shared_bytes = tile.shared_bytes(weight.slab_bytes()),
                                   .stream = call.stream},
                                  &params);
  }

 private:
  int family_;
  FloatType rounding_;
  TiledSelector selector_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Gemm> make_tiled_gemm(const GpuDevice& device, const TiledLimits& limits,
                                      std::span<const TileEntry> entries, const LinearSpec& spec, int family) {
  return std::make_unique<TiledGemm>(device, limits, entries, spec, family);
}

}  // namespace tw::gpu
