// Q4_K's decoder. Four neighbouring lanes share a pair of rows, and a slab has four spans. So each lane works out one
// span's scales in FP32, and the others fetch them with a shuffle when that span's turn comes.
#pragma once

#include "cuda/weight_types/decoder.cuh"
#include "cuda/weight_types/pairs.cuh"

namespace tw::gpu {

template <ComputeType kType>
class Q4KDecoder {
 public:
  static constexpr bool kScalesRows = kType == ComputeType::kF16;
  static constexpr bool kPatched = false;
  static constexpr bool kManyParams = true;

  __device__ __forceinline__ Q4KDecoder(const DecodePlan& /*plan*/, int band, const RowFactorPair& rows)
      : pair_(own_pair(band)), factors_(kScalesRows ? rows.factors : float2{1, 1}) {}

  __device__ __forceinline__ void load_codes(const uint8_t* band_codes) { codes_.load(band_codes); }

  __device__ __forceinline__ void load_params(const uint8_t* slab) {
    const ushort4 units = reinterpret_cast<const ushort4*>(slab + Q4K::kUnitsOffset)[pair_];
    const uint32_t multiples = Q4K::multiples(slab, pair_, lane_index() % Q4K::kSpans);
    const SpanParams even = Q4K::Stored{units.x, units.z, multiples}.decoded();
    const SpanParams odd = Q4K::Stored{units.y, units.w, multiples >> 12}.decoded();
    own_scales_ = pack_pair<element_of(kType)>(even.scale * factors_.x, odd.scale * factors_.y);
    own_middles_ = pack_pair<element_of(kType)>(Q4K::middle(even) * factors_.x, Q4K::middle(odd) * factors_.y);
  }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    if (step * kStepColumns % Q4K::kSpan == 0) {
      const int span = step * kStepColumns / Q4K::kSpan;
      scales_ = bits_as<Pair<kType>>(__shfl_sync(kWholeWarp, own_scales_, span, Q4K::kSpans));
      middles_ = bits_as<Pair<kType>>(__shfl_sync(kWholeWarp, own_middles_, span, Q4K::kSpans));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2;
      const Pair<kType> steps =
          __hsub2(biased_codes<kType>(codes_.word(step, i), row), biased_constant<kType>(Q4K::kMiddleCode, row));
      a[i] = bits_as<uint32_t>(__hfma2(steps, both(scales_, row), both(middles_, row)));
    }
  }

 private:
  NibbleCodes codes_;
  int pair_;
  float2 factors_;
  uint32_t own_scales_ = 0;  // These four have both rows'.
  uint32_t own_middles_ = 0;
  Pair<kType> scales_;
  Pair<kType> middles_;
};

template <>
struct Decoders<WeightType::kQ4K> {
  template <ComputeType kType, bool kPatches, typename Visit>
  __device__ __forceinline__ static void visit(const DecodePlan& /*plan*/, const Visit& visit) {
    visit(DecoderTag<Q4KDecoder<kType>>{});
  }

  __device__ __forceinline__ static void in_f32(const DecodePlan& /*plan*/, float2 factors, ValueType rounding,
                                                BandPlace band, int step, float2 (&weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2;
      const SpanParams params =
          Q4K::params({}, band.slab, step * kStepColumns / Q4K::kSpan, 2 * own_pair(band.band) + row);
      const uint32_t codes = NibbleCodes::load_word(band.codes, step, i) >> (4 * row);
      const auto weight = [&](uint32_t bits) {
        return Q4K::rounded({}, static_cast<int>(bits & 15), params, row == 0 ? factors.x : factors.y, rounding);
      };
      weights[i] = {weight(codes), weight(codes >> 16)};
    }
  }
};

}  // namespace tw::gpu
