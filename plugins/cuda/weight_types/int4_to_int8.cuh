// Decodes INT4 codes in registers into the A fragment of an INT8 MMA. One integer multiply-add makes two weights, as
// 16-bit fixed-point numbers whose high bytes are the result.
#pragma once

#include "common/weight_types/int8_grid.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/weight_types/int4_span.cuh"

namespace tw::gpu {

// A thread's codes in one panel.
struct Int8Codes {
  uint2 pieces[2];
};

template <DecodeMath kMath>
class Int4ToInt8Span {
 public:
  __device__ __forceinline__ void load(const Int4Plan& plan, const uint8_t* slab, ParamOffsets own, int pairs,
                                       const Int8Grid (&grids)[2]) {
    const uint32_t zeros = own.load_zeros(plan, slab, pairs);
    const float2 scale =
        load_float_pair(slab + own.scales, pairs, kMath == DecodeMath::kNative ? ValueType::kF16 : plan.param_type);
    const float2 addend = kMath == DecodeMath::kNative ? float2{} : own.load_addends(plan, slab, pairs, scale);
    constexpr uint32_t kSpare = 8;  // A negative low half borrows from the high one's 8.
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Int8Span span = grids[row].span(row == 0 ? scale.x : scale.y, static_cast<int>(zeros >> 4 * row & 15),
                                            row == 0 ? addend.x : addend.y);
      slopes_[row] = span.slope << (row == 0 ? 4 : 0);  // The odd row's codes lie four bits up already.
      // The first is the second in fewer instructions.
      intercepts_[row] = kMath == DecodeMath::kNative ? (7 * 16 + kSpare) * 0x10001 + (span.slope & 2) * 0x80008 -
                                                            (zeros & mask(row)) * slopes_[row]
                                                      : (span.intercept * 16 + kSpare) * 0x10001;
    }
  }

  // For one of the panel's four runs of 16 columns.
  __device__ __forceinline__ void decode(const Int8Codes& codes, int run, uint32_t* rows) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      uint32_t halves[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t word = (run < 2 ? codes.pieces[i].x : codes.pieces[i].y) >> (8 * fragment_byte(run));
        halves[i] = (word & mask(row)) * slopes_[row] + intercepts_[row];
      }
      rows[row] = permute_bytes(halves[0], halves[1], high_bytes_);
    }
  }

 private:
  __device__ __forceinline__ static uint32_t mask(int row) { return 0x000F000FU << (4 * row); }

  uint32_t high_bytes_ = kept(takes_later_first(lane_index()) ? 0x3175 : 0x7531);
  uint32_t slopes_[2];
  uint32_t intercepts_[2];
};

}  // namespace tw::gpu
