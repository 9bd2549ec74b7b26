// The TMA requests that fill one pipeline stage with weights or with x. The issuing thread takes five clocks or more
// for an instruction, and consumers can empty a stage in 500, so all that stays the same is worked out once a tile.
#pragma once

#include "cuda/copy/async_atoms.cuh"
#include "cuda/gemm/hopper/shared.cuh"

namespace tw::gpu {

// By the whole warp. Keeps a value in a uniform register, where it would else be worked out again for each stage.
template <typename T>
__device__ __forceinline__ void hold(T& value) {
  value = warp_uniform(value);
}
template <typename T>
__device__ __forceinline__ void hold(const T*& pointer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  pointer = reinterpret_cast<const T*>(warp_uniform(reinterpret_cast<uintptr_t>(pointer)));
}
__device__ __forceinline__ void hold(MapPlace& place) {
  hold(place.map);
#pragma unroll
  for (int32_t& coordinate : place.at) hold(coordinate);
}

// Of a tile's row blocks. Those past the last are left out: what the consumers make of stale bytes is never stored.
__device__ __forceinline__ Range existing_blocks(const WgmmaParams& p, TileIndex tile) {
  const int first = tile.rows * p.schedule.row_blocks;
  return {first, max(0, min_of(p.schedule.row_blocks, p.row_blocks - first))};
}

// A packed weight, and the cells of its Ortho stream.
template <WgmmaTile kTile>
class PackedSource {
 public:
  __device__ __forceinline__ PackedSource(const WgmmaParams& p, int expert, Range blocks, int slab)
      : blocks_(blocks.count),
        codes_(p.packed + expert * p.expert_bytes + blocks.first * p.block_bytes + slab * p.slab_bytes) {
    if (kTile.is_grouped() || p.schedule.cell_bytes == 0) return;
    const OrthoStream& stream = p.correction.stream;
    cells_ = reinterpret_cast<const uint8_t*>(stream.cell(min_of(blocks.first, p.row_blocks - 1), slab));
    block_cell_bytes_ = stream.slabs * p.schedule.cell_bytes;
  }

  __device__ __forceinline__ void hold() {
    gpu::hold(blocks_);
    gpu::hold(codes_);
    gpu::hold(cells_);
    gpu::hold(block_cell_bytes_);
  }

  // That arrive for each slab along K.
  [[nodiscard]] __device__ __forceinline__ int bytes(const WgmmaParams& p) const {
    return blocks_ * p.slab_bytes + p.schedule.row_blocks * p.schedule.cell_bytes;
  }

  __device__ __forceinline__ void load(const WgmmaParams& p, int slabs, uint8_t* to, Mbarrier& full,
                                       CachePolicy policy) const {
    const WgmmaSchedule& schedule = p.schedule;
#pragma unroll
    for (int block = 0; block < kTile.groups; ++block) {
      if (block >= blocks_) break;
      BulkAtom::load(to + block * (p.slab_bytes << schedule.k_shift), codes_ + block * p.block_bytes,
                     slabs * p.slab_bytes, full, policy);
    }
    if (kTile.is_grouped() || schedule.cell_bytes == 0) return;
    to += groups_of<kTile>(schedule) * p.slab_bytes;
    const uint8_t* from = cells_;
#pragma unroll
    for (int block = 0; block < kTile.groups; ++block) {
      if (block > 0 && block >= schedule.row_blocks) break;
      BulkAtom::load(to, from, slabs * schedule.cell_bytes, full, policy);
      // A stale cell could lead anywhere, so row blocks past the last get that one's.
      from += block + 1 < blocks_ ? block_cell_bytes_ : 0;
      to += schedule.cell_bytes << schedule.k_shift;
    }
  }

  // Into L2, from `ahead` slabs on.
  __device__ __forceinline__ void prefetch(const WgmmaParams& p, int ahead, int slabs) const {
    const uint8_t* from = codes_ + ahead * p.slab_bytes;
#pragma unroll 1
    for (int block = 0; block < blocks_; ++block, from += p.block_bytes) BulkAtom::prefetch(from, slabs * p.slab_bytes);
  }

  __device__ __forceinline__ void advance(const WgmmaParams& p) {
    codes_ += static_cast<uint32_t>(p.slab_bytes << p.schedule.k_shift);
    cells_ += static_cast<uint32_t>(p.schedule.cell_bytes << p.schedule.k_shift);
  }

 private:
  int blocks_;
  const uint8_t* codes_;
  const uint8_t* cells_ = nullptr;
  uint32_t block_cell_bytes_ = 0;
};

template <WgmmaTile kTile>
class DenseSource {
  using Slab = typename WgmmaShared<kTile>::DenseSlab;

 public:
  __device__ __forceinline__ DenseSource(const WgmmaParams& p, int expert, Range blocks, int slab)
      : blocks_(blocks.count) {
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      places_[group] = TmaAtom<Slab>{p.dense, p.dense_shape}.place(
          {(blocks.first + block_of(p, group)) * kSlabRows, (slab + slab_of(p, group)) * kPanelColumns});
      if (kTile.is_grouped()) places_[group].at[3] = expert;
    }
  }

  __device__ __forceinline__ void hold() {
    gpu::hold(blocks_);
#pragma unroll
    for (MapPlace& place : places_) gpu::hold(place);
  }

  [[nodiscard]] __device__ __forceinline__ int bytes(const WgmmaParams& /*p*/) const { return blocks_ * Slab::kBytes; }

  __device__ __forceinline__ void load(const WgmmaParams& p, int slabs, uint8_t* to, Mbarrier& full,
                                       CachePolicy policy) const {
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      if (block_of(p, group) < blocks_ && slab_of(p, group) < slabs)
        places_[group].load(to + group * Slab::kBytes, full, policy);
    }
  }

  __device__ __forceinline__ void prefetch(const WgmmaParams& p, int ahead, int slabs) const {
#pragma unroll
    for (int group = 0; group < kTile.groups; ++group) {
      MapPlace place = places_[group];
      place.at[0] += ahead * kPanelColumns;
      if (block_of(p, group) < blocks_ && slab_of(p, group) < slabs) place.prefetch();
    }
  }

  __device__ __forceinline__ void advance(const WgmmaParams& p) {
#pragma unroll
    for (MapPlace& place : places_) place.at[0] += kPanelColumns << p.schedule.k_shift;
  }

 private:
  __device__ __forceinline__ static int block_of(const WgmmaParams& p, int group) {
    return group >> p.schedule.k_shift;
  }
  __device__ __forceinline__ static int slab_of(const WgmmaParams& p, int group) {
    return group & (p.schedule.k_groups() - 1);
  }

  int blocks_;
  MapPlace places_[kTile.groups];
};

template <WgmmaTile kTile>
using WeightSource = std::conditional_t<kTile.is_dense(), DenseSource<kTile>, PackedSource<kTile>>;

template <WgmmaTile kTile>
class XSource {
  using Panel = typename WgmmaShared<kTile>::XPanel;

 public:
  __device__ __forceinline__ XSource(const WgmmaParams& p, TileIndex tile, int slab) {
    const bool is_edge = tile.tokens == p.edge_tile;
    const MapShape shape{is_edge ? Fold::kNone : p.x_shape.fold, p.x_shape.batched};
    Coord origin{tile.tokens * kTile.tokens, slab * kTile.x_columns() - p.lead};
    bytes_ = is_edge ? p.edge_bytes : p.schedule.x_stage_bytes;
    set_steps(p, shape);
    if (shares_x<kTile>(p.schedule) && !is_edge) {
      // Each of the two blocks fetches half for both: one panel of two, or half the tokens of one.
      const int rank = cluster_rank();
      origin = origin + (kTile.panels() == 1 ? Coord{rank * kTile.tokens / 2, 0} : Coord{0, rank * kPanelColumns});
      copies_ = kMulticast;
    }
    place_ = TmaAtom<Panel>{is_edge ? p.edge_x : p.x, shape}.place(origin);
  }

  // For a tile of an expert. Its panels have `width` tokens, as the map's have.
  __device__ __forceinline__ XSource(const WgmmaParams& p, const CUtensorMap& map, int token, int width)
      : place_(TmaAtom<Panel>{map, p.x_shape}.place({token, -p.lead})),
        bytes_(width * Panel::kRowBytes * kTile.panels() << p.schedule.k_shift),
        panel_bytes_(width * Panel::kRowBytes) {
    set_steps(p, p.x_shape);
  }

  __device__ __forceinline__ void hold() {
    gpu::hold(place_);
    gpu::hold(bytes_);
    gpu::hold(copies_);
    gpu::hold(column_step_);
    gpu::hold(panel_step_);
  }

  [[nodiscard]] __device__ __forceinline__ int bytes() const { return bytes_; }

  __device__ __forceinline__ void load(uint8_t* to, Mbarrier& full) const {
    if (kTile.can_share() && copies_ == kMulticast) {
      place_.multicast(to + cluster_rank() * kTile.x_slab_bytes() / 2, full, 2);
      return;
    }
    MapPlace place = place_;
    int left = copies_;
#pragma unroll 1
    do {
      place.load(to, full);
      place.at[0] += kPanelColumns;
      to += panel_bytes_;
    } while (--left > 0);
  }

  __device__ __forceinline__ void advance() {
    place_.at[0] += column_step_;
    place_.at[2] += panel_step_;
  }

 private:
  static constexpr int kMulticast = 0;

  __device__ __forceinline__ void set_steps(const WgmmaParams& p, MapShape shape) {
    const int panels = kTile.panels() << p.schedule.k_shift;
    const bool is_folded = shape.fold == Fold::kPanels;
    copies_ = is_folded ? 1 : panels;
    column_step_ = is_folded ? 0 : panels * kPanelColumns;
    panel_step_ = is_folded ? panels : 0;
  }

  MapPlace place_{};
  int bytes_;  // This and the next three are for a stage.
  int copies_ = 0;
  int column_step_ = 0;
  int panel_step_ = 0;
  int panel_bytes_ = Panel::kBytes;
};

}  // namespace tw::gpu
