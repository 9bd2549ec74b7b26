// The units in which a thread's two rows are multiplied: mode a8's grids, and what turns an entry into a patch.
#pragma once

#include "cuda/gemm/ortho/correction.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Mode a8's only. They do not depend on the preceding kernel, so they can be asked for early.
struct RowBounds {
  float2 base{};
  float2 ortho{};

  RowBounds() = default;
  __device__ __forceinline__ RowBounds(const float* row_bounds, const OrthoStream& stream, int band, int row_blocks) {
    const int pair = own_pair(band, row_blocks);
    base = reinterpret_cast<const float2*>(row_bounds)[pair];
    if (stream.cells != nullptr) ortho = reinterpret_cast<const float2*>(stream.row_maxima)[pair];
  }

  __device__ __forceinline__ static void prefetch(const float* row_bounds, const OrthoStream& stream, int band,
                                                  int row_blocks) {
    const float* rows = lane_index() % 2 == 0 || stream.cells == nullptr ? row_bounds : stream.row_maxima;
    prefetch_to_l1(rows + 2 * own_pair(band, row_blocks));
  }

  // A band past the last reads that one.
  __device__ __forceinline__ static int own_pair(int band, int row_blocks) {
    return min_of(band, row_blocks * kSlabBands - 1) * (kBandRows / 2) + lane_index() / 4;
  }
};

template <ValueType kType>
class BandUnits {
 public:
  __device__ __forceinline__ BandUnits(const Correction& correction, float range_factor, RowBounds /*bounds*/)
      : correction_(correction), range_factor_(range_factor) {}

  // By the whole warp. Lane i gets the factor that makes patches of the entries in the MMA's row i mod 16.
  [[nodiscard]] __device__ __forceinline__ float own_factor() const { return gather_factor(); }
  __device__ __forceinline__ static float factor_of(OrthoEntry /*entry*/, float own) { return own; }
  // The same for an entry that is gathered.
  [[nodiscard]] __device__ __forceinline__ float gather_factor() const {
    return correction_.stream.alpha.get() * range_factor_;
  }
  [[nodiscard]] __device__ __forceinline__ float largest_entry() const { return correction_.stream.largest; }

 private:
  const Correction& correction_;
  float range_factor_;
};

template <>
class BandUnits<ValueType::kInt8> {
 public:
  __device__ __forceinline__ BandUnits(const Correction& correction, float /*range_factor*/, RowBounds bounds)
      : alpha_(correction.stream.alpha.get()), maxima_(bounds.ortho) {
    grids[0] = {bounds.base.x, fabsf(alpha_) * bounds.ortho.x};
    grids[1] = {bounds.base.y, fabsf(alpha_) * bounds.ortho.y};
  }

  [[nodiscard]] __device__ __forceinline__ float own_factor() const {
    return by_mma_row(grids[0].patch_factor(alpha_), grids[1].patch_factor(alpha_));
  }
  __device__ __forceinline__ static float factor_of(OrthoEntry entry, float own) {
    return __shfl_sync(kWholeWarp, own, entry.mma_row());
  }
  [[nodiscard]] __device__ __forceinline__ float gather_factor() const { return alpha_; }
  [[nodiscard]] __device__ __forceinline__ float largest_entry() const { return by_mma_row(maxima_.x, maxima_.y); }

  Int8Grid grids[2];

 private:
  __device__ __forceinline__ static float by_mma_row(float even, float odd) {
    return __shfl_sync(kWholeWarp, lane_index() % 2 == 0 ? even : odd, lane_index() % 8 * 4 + lane_index() / 8 % 2);
  }

  float alpha_;
  float2 maxima_;
};

}  // namespace tw::gpu
