// Copies a packed weight into the portable GEMM's pipeline stages. Each warp copies the codes that it multiplies, and a
// share of their slab's parameters.
#pragma once

#include "cuda/gemm/portable/place.cuh"

namespace tw::gpu {

template <Tile kTile>
class PackedFeed {
 public:
  // A warp past the last row block reads that one again: what it makes of it is never stored.
  __device__ __forceinline__ PackedFeed(const PortableParams& p, WarpPlace<kTile> place)
      : p_(p),
        band_(place.band & (kSlabBands - 1)),
        codes_offset_(kTile.x_bytes() + place.warp * (kIsAlone ? p.slab_bytes : kCodeBytes)) {
    const int block = quotient(place.band, kSlabBands);
    const uint8_t* slab = p.packed + place.expert * p.expert_bytes + min_of(block, p.row_blocks - 1) * p.block_bytes +
                          place.first_slab(p) * p.slab_bytes;
    const int slot =
        place.k_warp * kTile.row_blocks() + block - quotient(place.band - place.row_warp * kTile.bands, kSlabBands);
    params_offset_ =
        kIsAlone ? codes_offset_ + kCodeBytes : kTile.x_bytes() + kTile.warps() * kCodeBytes + slot * param_bytes();
    // The slice's warps in this slab that come before this one, and those from it on.
    const int before = kIsAlone ? 0 : min_of(band_ / kTile.bands, place.row_warp);
    const int rest = kIsAlone ? 1 : min_of((kSlabBands - band_) / kTile.bands, kTile.row_warps - place.row_warp);
    first_param_ = (before * kWarpThreads + lane_index()) * 16;
    param_step_ = (before + rest) * kWarpThreads * 16;
    codes_ = slab + band_ * band_code_bytes(kTile.weight) + lane_index() * 16;
    params_ = slab + slab_code_bytes(kTile.weight) + first_param_;
  }

  // For each pass in turn. Without `kManyParams`, a slab's parameters are no more than one warp copies at once.
  template <bool kManyParams>
  __device__ __forceinline__ void start(uint8_t* stage, bool exists) {
    const GlobalTile<const uint8_t> codes{codes_, kPanelBytes, CodeTile::kRows, exists ? kPanelBytes : 0};
    code_transfer_.start(codes, own_codes(stage), 0);
    if (has_last_codes()) {
      last_transfer_.start(GlobalTile<const uint8_t>{codes_ + CodeTile::kBytes, 0, 1, exists ? 16 : 0},
                           last_codes(stage), 0);
    }
    const auto start_piece = [&](Transfer<ParamCopy>& transfer, int offset) {
      transfer.start(
          GlobalTile<const uint8_t>{(kIsAlone ? codes_ + kCodeBytes : params_) + offset, 0, 1, exists ? 16 : 0},
          param_tile(stage, offset), 0);
    };
    if (first_param_ < param_bytes()) start_piece(param_transfer_, 0);
    if constexpr (kManyParams) {
#pragma unroll 1
      for (int offset = param_step_; first_param_ + offset < param_bytes(); offset += param_step_) {
        Transfer<ParamCopy> at_once;
        start_piece(at_once, offset);
        at_once.land(param_tile(stage, offset), 0);
      }
    }
    codes_ += kTile.k_warps * p_.slab_bytes;
    params_ += kTile.k_warps * p_.slab_bytes;
  }

  __device__ __forceinline__ void land(uint8_t* stage) const {
    code_transfer_.land(own_codes(stage), 0);
    if (has_last_codes()) last_transfer_.land(last_codes(stage), 0);
    if (first_param_ < param_bytes()) param_transfer_.land(param_tile(stage, 0), 0);
  }

  [[nodiscard]] __device__ __forceinline__ WarpOperands<kTile> operands(uint8_t* stage, XTile<kTile> x) const {
    return {x, stage + codes_offset_, stage + params_offset_ - slab_code_bytes(kTile.weight), band_};
  }

 private:
  static_assert(kSlabBands % kTile.bands == 0);
  // A warp with a whole slab has no registers to spare. Its parameters stay behind its codes, at the same addresses.
  static constexpr bool kIsAlone = kTile.bands == kSlabBands;

  static constexpr int kCodeBytes = kTile.bands * band_code_bytes(kTile.weight);
  using CodeTile = SharedTile<uint8_t, kCodeBytes / kPanelBytes, kPanelBytes>;
  using CodeCopy = TiledCopy<VectorAtom<uint8_t, 16>, Layout<1, kWarpThreads>, Layout<CodeTile::kRows, 1>>;
  using ParamTile = SharedTile<uint8_t, 1, 16>;
  using ParamCopy = TiledCopy<VectorAtom<uint8_t, 16>, Layout<1, 1>>;

  [[nodiscard]] __device__ __forceinline__ int param_bytes() const {
    return p_.slab_bytes - slab_code_bytes(kTile.weight);
  }
  [[nodiscard]] __device__ __forceinline__ ParamTile param_tile(uint8_t* stage, int offset) const {
    return {stage + params_offset_ + first_param_ + offset};
  }
  [[nodiscard]] __device__ __forceinline__ CodeTile own_codes(uint8_t* stage) const {
    return {stage + codes_offset_ + lane_index() * 16};
  }
  // Five-bit codes may end with half a row of that tile.
  __device__ __forceinline__ static bool has_last_codes() { return lane_index() * 16 < kCodeBytes % kPanelBytes; }
  [[nodiscard]] __device__ __forceinline__ ParamTile last_codes(uint8_t* stage) const {
    return {own_codes(stage).data + CodeTile::kBytes};
  }

  const PortableParams& p_;
  int band_;  // In its slab.
  int codes_offset_;
  const uint8_t* codes_;  // This thread's next, as are the parameters.
  const uint8_t* params_;
  int params_offset_;
  int first_param_;
  int param_step_;
  Transfer<CodeCopy> code_transfer_;
  Transfer<ParamCopy> last_transfer_;
  Transfer<ParamCopy> param_transfer_;
};

}  // namespace tw::gpu
