// The decoder of every BlockType. Four neighbouring lanes share a pair of rows, so each works out a quarter of the
// slab's scales in FP32, and the others fetch them with a shuffle when a span's turn comes.
#pragma once

#include "cuda/weight_types/bytes.cuh"

namespace tw::gpu {

// It changes scales every `kSpan` columns. The weight's own spans may be longer.
template <typename Type, ComputeType kType, int kSpan>
class BlockDecoder {
  static constexpr int kSpans = kSlabColumns / kSpan;
  static constexpr int kLanes = kSpans < 4 ? kSpans : 4;
  static constexpr int kOwnSpans = kSpans / kLanes;

 public:
  static constexpr bool kScalesRows = kType == ComputeType::kF16;
  static constexpr bool kPatched = false;
  static constexpr bool kManyParams = true;

  __device__ __forceinline__ BlockDecoder(const DecodePlan& plan, int band, const RowFactorPair& rows)
      : plan_(plan), pair_(kept(own_pair(band))), factors_(kScalesRows ? rows.factors : float2{1, 1}) {}

  __device__ __forceinline__ void load_codes(const uint8_t* band_codes) { codes_.load(band_codes); }

  __device__ __forceinline__ void load_params(const uint8_t* slab) {
#pragma unroll
    for (int i = 0; i < kOwnSpans; ++i) {
      const int own = first_span_ + i;
      const int span = HasFixedScales<Type> ? own : own * kSpan >> plan_.span_shift;
      const auto [even, odd] = Type::pair_params(plan_.format, slab + Type::kCodeBytes, span, pair_).rows;
      own_scales_[i] = pack_pair<element_of(kType)>(even.scale * factors_.x, odd.scale * factors_.y);
      own_middles_[i] = pack_pair<element_of(kType)>(Type::middle(even) * factors_.x, Type::middle(odd) * factors_.y);
    }
  }

  __device__ __forceinline__ void decode(int step, uint32_t (&a)[4]) {
    if (step * kStepColumns % kSpan == 0) {
      scales_ = fetch(own_scales_, step * kStepColumns / kSpan);
      if constexpr (Type::kIsShifted) middles_ = fetch(own_middles_, step * kStepColumns / kSpan);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair<kType> steps = levels_.steps(codes_, step, i);
      a[i] = bits_as<uint32_t>(Type::kIsShifted ? __hfma2(steps, both(scales_, i % 2), both(middles_, i % 2))
                                                : __hmul2_rn(steps, both(scales_, i % 2)));
    }
  }

 private:
  __device__ __forceinline__ static Pair<kType> fetch(const uint32_t (&own)[kOwnSpans], int span) {
    return bits_as<Pair<kType>>(kLanes == 1 ? own[0]
                                            : __shfl_sync(kWholeWarp, own[span % kOwnSpans], span / kOwnSpans, kLanes));
  }

  const DecodePlan& plan_;
  BandCodes<typename Type::Codes> codes_;
  LevelsOf<kType, Type> levels_;
  int pair_;
  int first_span_ = kept((lane_index() & (kLanes - 1)) * kOwnSpans);
  float2 factors_;
  uint32_t own_scales_[kOwnSpans] = {};  // These four have both rows'.
  uint32_t own_middles_[kOwnSpans] = {};
  Pair<kType> scales_;
  Pair<kType> middles_;
};

template <typename Type>
struct BlockDecoders {
  template <ComputeType kType>
  using Usual = DecoderTag<BlockDecoder<Type, kType, Type::kFinestSpan>>;

  template <ComputeType kType, bool kPatches, typename Visit>
  __device__ __forceinline__ static void visit(const DecodePlan& plan, const Visit& visit) {
    const auto either = [&](bool condition, auto first, auto second) TW_INLINE_LAMBDA {
      if (condition) {
        visit(first);
      } else {
        visit(second);
      }
    };
    if constexpr (kType == ComputeType::kFp8) {
      either(plan.format.by_rows, DecoderTag<Fp8Decoder<true>>{}, DecoderTag<Fp8Decoder<false>>{});
    } else if constexpr (kType == ComputeType::kInt8) {
      either(plan.format.by_rows, DecoderTag<SignedByteDecoder>{}, DecoderTag<RegriddedByteDecoder>{});
    } else if constexpr (Type::kHasRowScales) {
      either(plan.format.by_rows, DecoderTag<WideningDecoder<Type, kType>>{}, Usual<kType>{});
    } else if constexpr (!HasFixedScales<Type> && Type::kFinestSpan == kStepColumns) {
      // Float scales for so few columns are rare, and would slow the usual ones.
      either(plan.format.span > kStepColumns, DecoderTag<BlockDecoder<Type, kType, 2 * kStepColumns>>{},
             Usual<kType>{});
    } else {
      visit(Usual<kType>{});
    }
  }

  __device__ __forceinline__ static void in_f32(const DecodePlan& plan, float2 factors, ValueType rounding,
                                                BandPlace band, int step, float2 (&weights)[4]) {
    const auto params_of = [&](int row) {
      return Type::params(plan.format, band.slab, step * kStepColumns >> plan.span_shift,
                          2 * own_pair(band.band) + row);
    };
    const PairParams params{params_of(0), params_of(1)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int byte = (lane_index() & 3) * 16 + fragment_word(step % kPanelSteps, i) * 4 + fragment_byte(step);
      const auto weight = [&](int own) {
        const int code = Type::code(band.codes, own_pair(0), step / kPanelSteps, own, i % 2);
        return Type::rounded(plan.format, code, params.rows[i % 2], i % 2 == 0 ? factors.x : factors.y, rounding);
      };
      weights[i] = {weight(byte), weight(byte + 2)};
    }
  }
};

#define TW_DECODE_BLOCKS(Type) \
  template <>                  \
  struct Decoders<WeightType::k##Type> : BlockDecoders<Type> {};
TW_BLOCK_TYPES(TW_DECODE_BLOCKS)
#undef TW_DECODE_BLOCKS

}  // namespace tw::gpu
