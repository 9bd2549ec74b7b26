// The decoders that only eight-bit types have: for a weight whose scales are by rows, and for the 8-bit MMAs.
#pragma once

#include "cuda/weight_types/block_codes.cuh"
#include "cuda/weight_types/decoder.cuh"

namespace tw::gpu {

// What these decoders have in common. Those without parameters leave the rows' scales to the kernel.
struct UnscaledDecoder {
  static constexpr bool kScalesRows = false;
  static constexpr bool kPatched = false;
  static constexpr bool kManyParams = false;

  __device__ __forceinline__ void load_params(const uint8_t* /*slab*/) {}
};

template <typename Type, ComputeType kType>
class WideningDecoder : public UnscaledDecoder {
 public:
  __device__ __forceinline__ WideningDecoder(const DecodePlan& /*plan*/, int /*band*/, const RowFactorPair& /*rows*/) {}

  __device__ __forceinline__ void load_codes(const uint8_t* band_codes) { codes_.load(band_codes); }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = bits_as<uint32_t>(steps_of<kType>(typename Type::Levels{}, codes_, step, i));
  }

 private:
  BandCodes<Bytes> codes_;
};

// The codes as they are, in the order of an 8-bit MMA. They lie in that of a 16-bit one, so each register comes from
// two pieces that hold two of its columns each.
class ByteFragments : public UnscaledDecoder {
 public:
  __device__ __forceinline__ void load_codes(const uint8_t* band_codes) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      pieces_[i / 2][i % 2] = *reinterpret_cast<const uint2*>(band_codes + offsets_[i % 2] + i / 2 * kPanelBytes);
  }

 protected:
  [[nodiscard]] __device__ __forceinline__ uint32_t word(int step, int i) const {
    const uint2(&own)[2] = pieces_[step / 2 * 2 + i % 2];
    const uint32_t selector = selector_ + i / 2 * 0x1111;
    return step % 2 == 0 ? permute_bytes(own[0].x, own[1].x, selector) : permute_bytes(own[0].y, own[1].y, selector);
  }

 private:
  int offsets_[2] = {kept(int8_piece_offset(lane_index(), 0)), kept(int8_piece_offset(lane_index(), 1))};
  uint32_t selector_ = kept(takes_later_first(lane_index()) ? 0x2064 : 0x6420);
  uint2 pieces_[4][2];  // [panel and row][turn]
};

// Mode a8 of an INT8 weight whose scales are by rows, which is exact.
class SignedByteDecoder : public ByteFragments {
 public:
  __device__ __forceinline__ SignedByteDecoder(const DecodePlan& /*plan*/, int /*band*/, const RowGrids& /*rows*/) {}

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = word(step, i) ^ 0x80808080;
  }
};

// Mode a8 of any other INT8 weight. FP16 counts whole numbers from 1024 to 2047, so one multiply-add rounds two weights
// to their row's grid and leaves them in its low bytes. Each of four lanes works out the parameters of one step.
class RegriddedByteDecoder : public ByteFragments {
 public:
  static constexpr bool kManyParams = true;

  __device__ __forceinline__ RegriddedByteDecoder(const DecodePlan& plan, int band, const RowGrids& rows)
      : plan_(plan), pair_(own_pair(band)), rows_(rows) {}

  __device__ __forceinline__ void load_params(const uint8_t* slab) {
    const int span = (lane_index() & 3) * 2 * kStepColumns >> plan_.span_shift;
    const auto [even, odd] = Int8::pair_params(plan_.format, slab + Int8::kCodeBytes, span, pair_).rows;
    slopes_ = pack_pair<ValueType::kF16>(rows_.grids[0].byte_slope(even.scale), rows_.grids[1].byte_slope(odd.scale));
    zeros_ = 0x64006400 | even.zero | odd.zero << 16;
  }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) const {
    const auto slopes = bits_as<__half2>(__shfl_sync(kWholeWarp, slopes_, step, 4));
    const auto zeros = bits_as<__half2>(__shfl_sync(kWholeWarp, zeros_, step, 4));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto rounded = [&](uint32_t selector) {
        const auto biased = bits_as<__half2>(permute_bytes(word(step, i), 0x64646464, selector));
        return bits_as<uint32_t>(
            __hfma2(__hsub2(biased, both(zeros, i % 2)), both(slopes, i % 2), pair_of_bits<ComputeType::kF16>(0x6600)));
      };
      a[i] = permute_bytes(rounded(0x4140), rounded(0x4342), 0x6420);
    }
  }

 private:
  const DecodePlan& plan_;
  int pair_;
  RowGrids rows_;
  uint32_t slopes_ = 0;  // Both have the two rows'.
  uint32_t zeros_ = 0;
};

// For FP8 activations. The kernel multiplies each slab's sums by `scales`, which are always stored in FP32.
template <bool kByRows>
class Fp8Decoder : public ByteFragments {
 public:
  __device__ __forceinline__ Fp8Decoder(const DecodePlan& plan, int band, const RowFactorPair& /*rows*/)
      : pair_(kByRows ? 0 : kept(own_pair(band) >> plan.format.pair_shift)) {}

  __device__ __forceinline__ void load_params(const uint8_t* slab) { slab_ = slab; }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = word(step, i);
  }

  [[nodiscard]] __device__ __forceinline__ float2 scales() const {
    if constexpr (kByRows) return {1, 1};
    return reinterpret_cast<const float2*>(slab_ + Fp8::kCodeBytes)[pair_];
  }

 private:
  int pair_;
  const uint8_t* slab_ = nullptr;
};

}  // namespace tw::gpu
