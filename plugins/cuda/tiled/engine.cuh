// An engine holds one warp's sums. It has `multiply<variant>(params, operands)` for a stage, and `chunk(band, index)`.
#pragma once

#include "cuda/mma/band_reader.cuh"
#include "cuda/tiled/stages.cuh"

namespace tw::gpu {

// Decodes a warp's bands for tensor cores, and calls `multiply(first column, fragments[band][step])` for every two
// steps.
template <Tile kTile, FloatType kType, typename Variant, typename Multiply>
__device__ __forceinline__ void decode_steps(const DecodePlan& plan, const WarpOperands<kTile>& in,
                                             const Multiply& multiply) {
  using Reader = BandReader<kType, Variant::kMath, Variant::kSpan>;
  static_assert(kTile.bands <= 2);
  Reader readers[2] = {{plan, in.first_band}, {plan, in.first_band + 1}};
#pragma unroll
  for (int band = 0; band < kTile.bands; ++band) readers[band].open(in.codes + band * BandTile::kBytes, in.slab);
#pragma unroll
  for (int step = 0; step < kSlabColumns / kStepColumns; step += 2) {
    uint32_t a[kTile.bands][2][4];
#pragma unroll
    for (int band = 0; band < kTile.bands; ++band) {
      readers[band].decode(step, a[band][0]);
      readers[band].decode(step + 1, a[band][1]);
    }
    multiply(step * kStepColumns, a);
  }
}

}  // namespace tw::gpu
