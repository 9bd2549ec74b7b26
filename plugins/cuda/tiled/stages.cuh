// A tiled kernel's ring of stages, as one warp sees and fills it.
#pragma once

#include "cuda/copy/ring.h"
#include "cuda/copy/transfer.cuh"
#include "cuda/tiled/params.h"
#include "cuda/tiled/tile.h"

namespace tw::gpu {

template <Tile kTile>
using XElement = std::conditional_t<kTile.family == TW_FAMILY_STANDARD, float, uint16_t>;
template <Tile kTile>
using XTile = SharedTile<XElement<kTile>, kTile.tokens, kTile.x_pitch()>;

// What a warp multiplies in one stage.
template <Tile kTile>
struct WarpOperands {
  XTile<kTile> x;  // From its own first column on.
  const uint8_t* codes;
  const uint8_t* slab;  // Where the slab would start that its parameters belong to.
  int first_band;       // Within that slab.
};

template <Tile kTile>
struct WarpPlace {
  int warp = warp_index();
  int k_warp = quotient(warp, kTile.row_warps);
  int row_warp = warp - k_warp * kTile.row_warps;
  int token;  // The tile's first, in x.
  int band;   // The warp's first, in the weight.

  __device__ __forceinline__ explicit WarpPlace(const TiledParams& p) {
    const auto block = static_cast<int>(blockIdx.x);
    const int row_tile = p.token_tiles == 1 ? block : quotient(block, p.token_tiles);
    token = (block - row_tile * p.token_tiles) * kTile.tokens;
    band = (row_tile * kTile.row_warps + row_warp) * kTile.bands;
  }
};

// All threads copy x together. Each warp copies its own codes, and a share of its slab's parameters.
template <Tile kTile>
class Stages {
 public:
  __device__ __forceinline__ Stages(const TiledParams& p, WarpPlace<kTile> place, uint8_t* ring)
      : p_(p),
        place_(place),
        ring_(ring),
        x_{static_cast<const Element*>(p.x) + int64_t{place.token} * p.x_row_stride, p.x_row_stride,
           p.x_rows - place.token, p.x_columns},
        slab_(p.packed + quotient(place.band, kSlabBands) * p.block_bytes + place.k_warp * p.slab_bytes),
        own_slabs_(place.band < p.row_blocks * kSlabBands ? p.slabs - place.k_warp : 0),
        params_offset_(kTile.x_bytes() + kTile.code_bytes() + quotient(place.warp, kSharers) * param_bytes()) {}

  // Whether the warp has a slab in this pass over K.
  [[nodiscard]] __device__ __forceinline__ bool has_work(int pass) const { return pass * kTile.k_warps < own_slabs_; }

  // For each pass in turn.
  __device__ __forceinline__ void start(int pass, int stage) {
    if (has_work(pass)) start_weights(slab_, stage);
    x_transfer_.start(x_, x_tile(stage), thread_index());
    slab_ += kTile.k_warps * p_.slab_bytes;
    x_.data += kTile.k_warps * kSlabColumns;
    x_.columns -= kTile.k_warps * kSlabColumns;
  }

  __device__ __forceinline__ void land(int pass, int stage) const {
    x_transfer_.land(x_tile(stage), thread_index());
    if (!has_work(pass)) return;
    code_transfer_.land(code_tile(stage), lane_index());
    if (first_param() < param_bytes()) param_transfer_.land(ParamTile{params(stage) + first_param()}, 0);
  }

  __device__ __forceinline__ static void commit() { Transfer<XCopy>::commit(); }
  __device__ __forceinline__ static void wait() { Transfer<XCopy>::template wait<kTile.stages - 2>(); }

  [[nodiscard]] __device__ __forceinline__ WarpOperands<kTile> operands(int stage) const {
    return {{x_tile(stage).data + place_.k_warp * kSlabColumns},
            code_tile(stage).data,
            params(stage) - kSlabCodeBytes,
            band_in_slab()};
  }

 private:
  using Element = XElement<kTile>;
  static constexpr int kSlabBands = kSlabRows / kBandRows;
  static constexpr int kSharers = min_of(kSlabBands / kTile.bands, kTile.row_warps);  // Warps in one slab.
  static constexpr int kPerAtom = 16 / sizeof(Element);
  static constexpr int kRowAtoms = kTile.k_warps * kSlabColumns / kPerAtom;
  static constexpr int kRowThreads = kTile.threads() / kRowAtoms;
  static_assert(kSlabBands % kTile.bands == 0 && kTile.row_warps % kSharers == 0 && kTile.tokens % kRowThreads == 0);
  static_assert(kTile.rows() % kSlabRows == 0 || kSlabRows % kTile.rows() == 0);

  using XCopy =
      TiledCopy<VectorAtom<Element, kPerAtom>, Layout<kRowThreads, kRowAtoms>, Layout<kTile.tokens / kRowThreads, 1>>;
  using CodeTile = SharedTile<uint8_t, kTile.bands * BandTile::kRows, kPanelBytes>;
  using CodeCopy = TiledCopy<VectorAtom<uint8_t, 16>, Layout<1, kWarpThreads>, Layout<CodeTile::kRows, 1>>;
  using ParamTile = SharedTile<uint8_t, 1, 16>;
  using ParamCopy = TiledCopy<VectorAtom<uint8_t, 16>, Layout<1, 1>>;

  [[nodiscard]] __device__ __forceinline__ int band_in_slab() const { return place_.band & (kSlabBands - 1); }
  [[nodiscard]] __device__ __forceinline__ int param_bytes() const { return p_.slab_bytes - kSlabCodeBytes; }
  [[nodiscard]] __device__ __forceinline__ static int first_param() {
    return (thread_index() & (kSharers * kWarpThreads - 1)) * 16;
  }
  [[nodiscard]] __device__ __forceinline__ uint8_t* base(int stage) const { return ring_ + stage * p_.stage_bytes; }
  [[nodiscard]] __device__ __forceinline__ uint8_t* params(int stage) const { return base(stage) + params_offset_; }
  [[nodiscard]] __device__ __forceinline__ XTile<kTile> x_tile(int stage) const {
    return {reinterpret_cast<Element*>(base(stage))};
  }
  [[nodiscard]] __device__ __forceinline__ CodeTile code_tile(int stage) const {
    return {base(stage) + kTile.x_bytes() + place_.warp * CodeTile::kBytes};
  }

  __device__ __forceinline__ void start_weights(const uint8_t* slab, int stage) {
    const GlobalTile<const uint8_t> codes{slab + band_in_slab() * BandTile::kBytes, kPanelBytes, CodeTile::kRows,
                                          kPanelBytes};
    code_transfer_.start(codes, code_tile(stage), lane_index());
    const auto start_piece = [&](Transfer<ParamCopy>& transfer, int offset) {
      transfer.start(GlobalTile<const uint8_t>{slab + kSlabCodeBytes + offset, 0, 1, 16},
                     ParamTile{params(stage) + offset}, 0);
    };
    if (first_param() < param_bytes()) start_piece(param_transfer_, first_param());
    if (param_bytes() <= kSharers * kWarpThreads * 16) return;  // All but small groups with wide parameters.
#pragma unroll 1
    for (int offset = first_param() + kSharers * kWarpThreads * 16; offset < param_bytes();
         offset += kSharers * kWarpThreads * 16) {
      Transfer<ParamCopy> at_once;
      start_piece(at_once, offset);
      at_once.land(ParamTile{params(stage) + offset}, 0);
    }
  }

  const TiledParams& p_;
  WarpPlace<kTile> place_;
  uint8_t* ring_;
  GlobalTile<const Element, int32_t> x_;  // What is left to copy.
  const uint8_t* slab_;                   // The next to copy.
  int own_slabs_;                         // From the warp's first on.
  int params_offset_;
  Transfer<XCopy> x_transfer_;
  Transfer<CodeCopy> code_transfer_;
  Transfer<ParamCopy> param_transfer_;
};

}  // namespace tw::gpu
