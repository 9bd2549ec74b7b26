// Copies a dense weight into the portable GEMM's pipeline stages. Each warp copies the rows that it multiplies: the
// even ones of a band first, then the odd ones, so that an MMA leaves each thread with two neighbouring outputs.
#pragma once

#include "cuda/gemm/portable/place.cuh"

namespace tw::gpu {

template <Tile kTile>
using DenseElement = std::conditional_t<kTile.weight == WeightType::kDenseF32, float, uint16_t>;
template <Tile kTile>
using DenseBand = SharedTile<DenseElement<kTile>, kBandRows, kPanelColumns + kRowPadding / sizeof(DenseElement<kTile>)>;

template <Tile kTile>
__device__ __forceinline__ DenseBand<kTile> dense_band(const uint8_t* bands, int band) {
  return {reinterpret_cast<DenseElement<kTile>*>(const_cast<uint8_t*>(bands) + band * DenseBand<kTile>::kBytes)};
}

template <Tile kTile>
class DenseFeed {
 public:
  __device__ __forceinline__ DenseFeed(const PortableParams& p, WarpPlace<kTile> place)
      : p_(p),
        offset_(kTile.x_bytes() + place.warp * kTile.bands * DenseBand<kTile>::kBytes),
        first_pair_(place.band * kPairs),
        columns_(p.dense.columns - place.first_slab(p) * kPanelColumns),
        data_(static_cast<const Element*>(p.dense.of_batch(kTile.grouped ? place.expert : batch_index())) +
              int64_t{first_pair_} * p.dense.stride + place.first_slab(p) * kPanelColumns) {}

  // For each pass in turn. One that does not exist lies past the edge.
  template <bool>
  __device__ __forceinline__ void start(uint8_t* stage, bool /*exists*/) {
#pragma unroll
    for (int i = 0; i < 2 * kTile.bands; ++i) {
      const int pair = i / 2 * kPairs;
      const GlobalTile<const Element, int32_t> from{
          data_ + i % 2 * p_.second_row + pair * p_.dense.stride, p_.dense.stride,
          quotient(p_.dense.rows + 1 - i % 2, 2) - first_pair_ - pair, columns_};
      transfers_[i].start(from, half(stage, i), lane_index());
    }
    data_ += kTile.k_warps * kPanelColumns;
    columns_ -= kTile.k_warps * kPanelColumns;
  }

  __device__ __forceinline__ void land(uint8_t* stage) const {
#pragma unroll
    for (int i = 0; i < 2 * kTile.bands; ++i) transfers_[i].land(half(stage, i), lane_index());
  }

  [[nodiscard]] __device__ __forceinline__ WarpOperands<kTile> operands(uint8_t* stage, XTile<kTile> x) const {
    return {x, stage + offset_};
  }

 private:
  using Element = DenseElement<kTile>;
  static constexpr int kPairs = kBandRows / 2;
  using Copy = RowsCopy<Element, kPairs, kPanelColumns, kWarpThreads>;

  [[nodiscard]] __device__ __forceinline__ DenseBand<kTile> half(const uint8_t* stage, int i) const {
    return {dense_band<kTile>(stage + offset_, i / 2).address({i % 2 * kPairs, 0})};
  }

  const PortableParams& p_;
  int offset_;
  int first_pair_;
  int columns_;  // What is left to copy.
  const Element* data_;
  Transfer<Copy> transfers_[2 * kTile.bands];
};

}  // namespace tw::gpu
