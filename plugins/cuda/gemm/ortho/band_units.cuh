// The scale in which a thread's two weight rows are multiplied. In mode a16 it is a power of two that keeps FP16 in
// range, for the whole weight or for each row. In mode a8 it is the row's INT8 grid. Decoders apply it to the weights,
// and Ortho entries must be brought to it too.
#pragma once

#include "cuda/gemm/ortho/correction.h"
#include "cuda/weight_types/decoder.cuh"

namespace tw::gpu {

// Where a band's rows have their bounds, in global memory.
struct BoundsPlace {
  const float* row_bounds;
  int band;  // In the weight. One past the last reads that one.
  int row_blocks;

  [[nodiscard]] __device__ __forceinline__ int pair() const {
    return own_pair(min_of(band, row_blocks * kSlabBands - 1));
  }
};

// The largest weights of a thread's rows, or else their one scale, and their largest Ortho entries. They do not depend
// on the preceding kernel, so they can be loaded early.
struct RowBounds {
  float2 base{};
  float2 ortho{};

  RowBounds() = default;
  __device__ __forceinline__ RowBounds(BoundsPlace place, const OrthoStream& stream) {
    base = reinterpret_cast<const float2*>(place.row_bounds)[place.pair()];
    if (stream.cells != nullptr) ortho = reinterpret_cast<const float2*>(stream.row_maxima)[place.pair()];
  }

  __device__ __forceinline__ static void prefetch(BoundsPlace place, const OrthoStream& stream) {
    const float* rows = lane_index() % 2 == 0 || stream.cells == nullptr ? place.row_bounds : stream.row_maxima;
    prefetch_to_l1(rows + 2 * place.pair());
  }
};

// By the whole warp, from each thread's two values. Lane i gets that of the MMA's row i mod 16.
__device__ __forceinline__ float by_mma_row(float even, float odd) {
  return __shfl_sync(kWholeWarp, lane_index() % 2 == 0 ? even : odd, lane_index() % 8 * 4 + lane_index() / 8 % 2);
}

// One factor for all rows. The other two classes have the same functions.
class CommonUnits : public RowFactorPair {
 public:
  __device__ __forceinline__ CommonUnits(const Correction& correction, const DecodePlan& plan, RowBounds /*bounds*/)
      : RowFactorPair{{plan.range_factor, plan.range_factor}}, correction_(correction) {}

  // By the whole warp. Lane i gets the factor that makes patches of the entries in the MMA's row i mod 16.
  [[nodiscard]] __device__ __forceinline__ float own_factor() const { return gather_factor(); }
  __device__ __forceinline__ static float factor_of(OrthoEntry /*entry*/, float own) { return own; }
  // The factor of an entry that is added to the finished sums instead.
  [[nodiscard]] __device__ __forceinline__ float gather_factor() const {
    return correction_.stream.alpha.get() * factors.x;
  }
  // By the whole warp, as `own_factor`.
  [[nodiscard]] __device__ __forceinline__ float largest_entry() const { return correction_.stream.largest; }

 private:
  const Correction& correction_;
};

// A factor for each row, if the weight needs that.
class RowUnits : public RowFactorPair {
 public:
  __device__ __forceinline__ RowUnits(const Correction& correction, const DecodePlan& plan, BoundsPlace place)
      : RowFactorPair{{plan.range_factor, plan.range_factor}},
        correction_(correction),
        plan_(plan),
        maxima_{correction.stream.largest, correction.stream.largest} {
    if (!plan.scales_rows) return;
    place.band = warp_uniform(place.band);  // Else ptxas works the address out early for every decoder, and spills it.
    const RowBounds bounds(place, correction.stream);
    factors = {row_range_factor(bounds.base.x, plan.range_factor), row_range_factor(bounds.base.y, plan.range_factor)};
    maxima_ = bounds.ortho;
  }

  [[nodiscard]] __device__ __forceinline__ float own_factor() const {
    return correction_.stream.alpha.get() * by_mma_row(factors.x, factors.y);
  }
  __device__ __forceinline__ static float factor_of(OrthoEntry entry, float own) {
    return __shfl_sync(kWholeWarp, own, entry.mma_row());
  }
  [[nodiscard]] __device__ __forceinline__ float gather_factor() const {
    return correction_.stream.alpha.get() * plan_.range_factor;
  }
  [[nodiscard]] __device__ __forceinline__ float largest_entry() const { return by_mma_row(maxima_.x, maxima_.y); }

  // Brings sums, in an MMA's order, back to the unit of the whole weight. Any other weight's are multiplied by 1.
  template <int kCount>
  __device__ __forceinline__ void restore(float (&sums)[kCount]) const {
    const float shares[2] = {plan_.range_factor * inverse(factors.x), plan_.range_factor * inverse(factors.y)};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= shares[i / 2 % 2];
  }

 private:
  // Of a power of two. A division would be a call, across which ptxas serialises a kernel's wgmmas.
  __device__ __forceinline__ static float inverse(float power) {
    return bits_as<float>((254U << 23) - bits_as<uint32_t>(power));
  }

  const Correction& correction_;
  const DecodePlan& plan_;
  float2 maxima_;
};

class GridUnits : public RowGrids {
 public:
  __device__ __forceinline__ GridUnits(const Correction& correction, const DecodePlan& /*plan*/, RowBounds bounds)
      : alpha_(correction.stream.alpha.get()), maxima_(bounds.ortho) {
    grids[0] = {bounds.base.x, fabsf(alpha_) * bounds.ortho.x};
    grids[1] = {bounds.base.y, fabsf(alpha_) * bounds.ortho.y};
  }

  [[nodiscard]] __device__ __forceinline__ float2 steps() const { return {grids[0].step, grids[1].step}; }

  [[nodiscard]] __device__ __forceinline__ float own_factor() const {
    return by_mma_row(grids[0].patch_factor(alpha_), grids[1].patch_factor(alpha_));
  }
  __device__ __forceinline__ static float factor_of(OrthoEntry entry, float own) {
    return RowUnits::factor_of(entry, own);
  }
  [[nodiscard]] __device__ __forceinline__ float gather_factor() const { return alpha_; }
  [[nodiscard]] __device__ __forceinline__ float largest_entry() const { return by_mma_row(maxima_.x, maxima_.y); }

 private:
  float alpha_;
  float2 maxima_;
};

// What a tile starts with. Only the code that needs RowUnits pays for them, through `units_by_row`.
template <ComputeType kType>
using BandUnits = std::conditional_t<kType == ComputeType::kInt8, GridUnits, CommonUnits>;

template <bool kByRow, typename Units>
__device__ __forceinline__ auto units_by_row(const Units& units, const Correction& correction, const DecodePlan& plan,
                                             BoundsPlace place) {
  if constexpr (kByRow && std::is_same_v<Units, CommonUnits>) {
    return RowUnits(correction, plan, place);
  } else {
    return units;
  }
}

template <bool kByRow, ComputeType kType>
using UnitsByRow = std::conditional_t<kByRow && kType != ComputeType::kInt8, RowUnits, BandUnits<kType>>;

}  // namespace tw::gpu
