// The Ortho stream for one or two tokens. Each lane multiplies one entry by one token's x directly, which takes an
// eighth of the shared-memory traffic of patch.cuh. Each lane has its own sum for every row, so no atomics are needed.
#pragma once

#include "cuda/gemm/ortho/band_entries.cuh"
#include "cuda/mma/matrix_copy.cuh"

namespace tw::gpu {

// A slab's x lies in shared memory as two of `Panel`.
template <ComputeType kType, typename Panel>
class EntrySums {
 public:
  // `factor` multiplies each entry, and `band` counts within the slab.
  __device__ __forceinline__ EntrySums(const Correction& correction, float factor, int band, uint8_t* scratch)
      : stream_(correction.stream),
        sums_(reinterpret_cast<float*>(scratch)),
        factor_(factor),
        band_(band),
        token_shift_(correction.tokens - 1),
        needs_passes_(warp_uniform(token_shift_ == 0 ? uint32_t{CellHeader::Band::kCrowded} : ~0U)) {
    __syncwarp();
#pragma unroll
    for (int done = 0; done < kBytes; done += kWarpThreads * sizeof(Words4))
      store_words(scratch + done + lane_index() * sizeof(Words4), {});
    __syncwarp();
  }

  __device__ __forceinline__ void add(const uint32_t* cell, const uint8_t* x) const {
    const auto band = *reinterpret_cast<const uint32_t*>(&OrthoStream::header(cell).bands[band_]);
    if ((band & needs_passes_) == 0) {
      const uint32_t own = (band & 0xFFFF) + lane_bytes_;
      const uint32_t offset = own <= band >> 16 ? own : offsetof(CellHeader, nothing);
      add({*reinterpret_cast<const uint32_t*>(reinterpret_cast<const uint8_t*>(cell) + offset)}, x, 0);
      return;
    }
    const Range entries = OrthoStream::entries(cell, band_);
    const int lane = quotient(lane_bytes_, 4);
#pragma unroll 1
    for (int index = lane >> token_shift_; index < entries.count; index += kWarpThreads >> token_shift_)
      add(load_entry(stream_, cell, entries.first + index), x, Panel::byte_offset({lane & token_shift_, 0}));
    __syncwarp();
  }

  // `sums` are in an MMA's order. Those of tokens that do not exist get others' products.
  __device__ __forceinline__ void finish(float (&sums)[4]) const {
    if (factor_ == 0) return;  // An infinite x would make a NaN.
    __syncwarp();
    const int quad = lane_index() / 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto* row = reinterpret_cast<const float2*>(sums_ + (quad + half * kBandRows / 2) * kWarpThreads);
      float2 total{};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 more = row[(i + quad) % 4 * 4 + lane_index() % 4];  // Rows start in different banks.
        total = {total.x + more.x, total.y + more.y};
      }
      total = {warp_sum<4>(total.x), warp_sum<4>(total.y)};
      sums[2 * half] += token_shift_ == 0 ? total.x + total.y : total.x;
      sums[2 * half + 1] += total.y;
    }
  }

 private:
  static_assert(kMostSummedTokens == 2);
  static constexpr int kBytes = kBandRows * kWarpThreads * sizeof(float);

  __device__ __forceinline__ void add(OrthoEntry entry, const uint8_t* x, int token_bytes) const {
    // Under the swizzle, a step along a row is an XOR.
    const int place = (token_bytes ^ entry.panel_byte()) | entry.panel() * Panel::kBytes;
    float& sum = *reinterpret_cast<float*>(reinterpret_cast<uint8_t*>(sums_) +
                                           (entry.mma_row() % kBandRows * kWarpThreads * 4 | lane_bytes_));
    sum = fmaf(entry.head() * factor_, load_value(x + place, 0, element_of(kType)), sum);
  }

  const OrthoStream& stream_;
  float* sums_;  // [the MMA's row][lane]
  float factor_;
  int band_;
  int token_shift_;
  uint32_t needs_passes_;  // The bits of a band's header that say so.
  int lane_bytes_ = kept(lane_index() * 4);
};

// Stands in for it in any other loop.
struct NoEntrySums {
  template <typename... Unused>
  __device__ __forceinline__ explicit NoEntrySums(const Unused&... /*unused*/) {}
};

}  // namespace tw::gpu
