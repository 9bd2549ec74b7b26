// The Ortho entries that are too large for the multiplied type. After the main loop a warp multiplies them by x from
// global memory, in FP32. This is slow, but exact whatever their size.
#pragma once

#include "cuda/gemm/ortho/band_units.cuh"
#include "cuda/mma/band_layout.h"

namespace tw::gpu {

// A warp's part of a product.
struct BandWork {
  BoundsPlace place;
  int token;
  int first_slab;
  int slab_step;
  int slab_end;
};

// The lanes that have an entry in this thread's pair of rows.
__device__ __forceinline__ uint32_t lanes_for_own_pair(bool wanted, OrthoEntry entry) {
  uint32_t lanes = lanes_where(wanted);
#pragma unroll
  for (int bit = 1; bit < kBandRows / 2; bit *= 2) {
    const uint32_t set = lanes_where((entry.pair() & bit) != 0);
    lanes &= (lane_index() / 4 & bit) != 0 ? set : ~set;
  }
  return lanes;
}

// `sums` are in an MMA's order.
template <ComputeType kType, int kCount>
__device__ __forceinline__ void add_column(const Correction& c, int token, int column, int row, float value,
                                           float (&sums)[kCount]) {
  const int first = token + lane_index() % 4 * 2;
  const int64_t row_bytes = c.x.row_stride * size_of(element_of(kType));
  const auto* x = static_cast<const uint8_t*>(c.x.of_batch(batch_index()).data) + first * row_bytes +
                  column * size_of(element_of(kType));
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const float activation = i / 2 * kChunkTokens + i % 2 < c.tokens - first ? load_value(x, 0, element_of(kType)) : 0;
    x += i % 2 == 0 ? row_bytes : (kChunkTokens - 1) * row_bytes;
    float& even = sums[i / 2 * 4 + i % 2];
    float& odd = sums[i / 2 * 4 + 2 + i % 2];
    even = row == 0 ? fmaf(value, activation, even) : even;
    odd = row == 0 ? odd : fmaf(value, activation, odd);
  }
}

// `kType` is that of x. Each pair of rows takes its own entries in their order, beside the other pairs.
template <ComputeType kType, int kCount>
__device__ __forceinline__ void gather_entries(const Correction& c, const DecodePlan& plan,
                                               const BandUnits<kType>& common, BandWork work, float (&sums)[kCount]) {
  const OrthoStream& stream = c.stream;
  if (stream.cells == nullptr) return;
  const auto units = units_by_row<kType != ComputeType::kBf16>(common, c, plan, work.place);
  const float own_factor = units.own_factor();
  const int block = quotient(work.place.band, kSlabBands);
  if (in_all_lanes(fabsf(units.largest_entry() * own_factor) <= c.limit) || block >= work.place.row_blocks) return;
  const float factor = units.gather_factor();
#pragma unroll 1
  for (int slab = work.first_slab; slab < work.slab_end; slab += work.slab_step) {
    const uint32_t* cell = stream.cell(block, slab);
    const Range entries = OrthoStream::entries(cell, work.place.band & (kSlabBands - 1));
#pragma unroll 1
    for (int done = 0; done < entries.count; done += kWarpThreads) {
      const bool exists = done + lane_index() < entries.count;
      const uint32_t* address = stream.entry(cell, entries.first + (exists ? done + lane_index() : 0));
      const OrthoEntry entry{*address};
      const float value = stream.value(address) * factor;
      const bool patched = fabsf(entry.head() * units.factor_of(entry, own_factor)) <= c.limit;
#pragma unroll 1
      for (uint32_t lanes = lanes_for_own_pair(exists && !patched, entry); in_any_lane(lanes != 0);
           lanes &= lanes - 1) {
        const int source = __ffs(static_cast<int>(lanes)) - 1;
        const OrthoEntry own{__shfl_sync(kWholeWarp, entry.bits, source)};
        const float own_value = __shfl_sync(kWholeWarp, value, source);
        if (lanes != 0)
          add_column<kType>(c, work.token, slab * kSlabColumns + own.column() - c.lead, own.row_in_pair(), own_value,
                            sums);
      }
    }
  }
}

}  // namespace tw::gpu
