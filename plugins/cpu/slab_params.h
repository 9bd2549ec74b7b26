// Works out all of a slab's scales, zeros and addends at once, in vectors.
#pragma once

#include <algorithm>

#include "common/weight_types/weight_type.h"
#include "cpu/instruction_sets.h"

namespace tw::cpu {

inline constexpr int kMostParams = kSlabColumns / kStepColumns * kSlabRows;

// A weight is (level - zero) x scale + addend. `param_index` says where a span of a row has them.
struct alignas(kCacheLine) SlabParams {
  float scales[kMostParams];
  float addends[kMostParams];  // Only if the format has extras.
  int32_t zeros[kMostParams];  // Only if it has zeros.
  int32_t common_zero;
};

// Each keeps the order in which its type stores them, as far as vectors need.
template <PackedType Type>
int param_index(int span, int pair, int row) {
  if constexpr (HasFixedScales<Type>) return (row * kSlabPairs + pair) * (kSlabColumns / Type::kFinestSpan) + span;
  return span * kSlabRows + 2 * pair + row;
}

// The span that has one of a slab's eight steps.
inline int span_of(const ScaleFormat& format, int step) { return step * kStepColumns >> __builtin_ctz(format.span); }

// For scales that are plain floats, one for each row. They lie as [span][row], and extras and zeros follow likewise.
template <PackedType Type, typename Isa>
void load_float_params(const ScaleFormat& format, const uint8_t* from, SlabParams& to) {
  const int count = format.spans() * kSlabRows;
  const auto load_plane = [&](float* plane) {
    for (int first = 0; first < count; first += kSlabRows) {
      Isa::template times<kSlabRows / Isa::kLanes>([&](int i) {
        store_vector(plane + first + i * Isa::kLanes, load_floats<Isa>(from, first + i * Isa::kLanes, format.type));
      });
    }
    from += count * size_of_float(format.type);
  };
  load_plane(to.scales);
  if (format.extra != Extra::kNone) load_plane(to.addends);
  for (int i = 0; format.extra == Extra::kFloatZero && i < count; ++i) to.addends[i] *= -to.scales[i];
  to.common_zero = format.common_zero;
  for (int i = 0; format.has_zeros && i < count; i += Isa::kLanes) {
    if constexpr (std::is_same_v<Type, Int4>) {
      // It reads past the nibbles, but the slab is followed by another or by the rows' bounds.
      const Ints<Isa> bytes = load_lanes<Isa, uint8_t>(from + i / 2);
      store_vector(to.zeros + i,
                   shuffle(bytes & 15, bytes >> 4, [](int lane) { return lane / 2 + lane % 2 * Isa::kLanes; }));
    } else {
      store_vector(to.zeros + i, load_lanes<Isa, uint8_t>(from + i));
    }
  }
}

// A K-quant's FP16 units, of which each pair of rows has `kEach`. Its multiples follow them.
template <typename Isa, int kEach, int kSpans>
class KUnits {
 public:
  static constexpr int kBytes = 2 * kEach * kSlabPairs;

  explicit KUnits(const uint8_t* from) {
    load_floats<Isa>(from, 0, 1, ValueType::kF16, kEach * kSlabPairs, units_);
    store_vector(units_ + kEach * kSlabPairs, Floats<Isa>{});
  }

  // One of them for each lane of a vector that counts spans, pair by pair, from `first` on.
  [[nodiscard]] Floats<Isa> spread(int first, int which) const {
    const auto own = load_vector<Floats<Isa>>(units_ + quotient(first, kSpans) * kEach + which);
    return shuffle(own, own, [](int lane) { return lane / kSpans * kEach; });
  }

 private:
  float units_[kEach * kSlabPairs + Isa::kLanes];
};

// Each overload is for the types that derive from its first argument.
template <typename Isa, int kSpan, int kBits>
void load_fixed_params(KScalesAndMinimums<kSpan, kBits> /*scales*/, const uint8_t* from, SlabParams& to) {
  constexpr int kSpans = kSlabColumns / kSpan;
  constexpr int kCount = kSlabPairs * kSpans;
  const KUnits<Isa, 4, kSpans> units(from);
  const uint8_t* multiples = from + decltype(units)::kBytes;
  for (int i = 0; i < kCount; i += Isa::kLanes) {
    Ints<Isa> bits = load_lanes<Isa, uint16_t>(multiples + 2 * i);
    if (kBits > 4) bits |= load_lanes<Isa, uint8_t>(multiples + 2 * kCount + i) << 16;
    const auto multiple = [&](int which) { return to_floats(bits >> which * kBits & ((1 << kBits) - 1)); };
    Isa::template times<2>([&](int row) {
      store_vector(to.scales + row * kCount + i, units.spread(i, row) * multiple(2 * row));
      store_vector(to.addends + row * kCount + i, -units.spread(i, 2 + row) * multiple(2 * row + 1));
    });
  }
  to.common_zero = 0;
}

template <typename Isa, int kSpan, int kZero>
void load_fixed_params(KScales<kSpan, kZero> /*scales*/, const uint8_t* from, SlabParams& to) {
  constexpr int kSpans = kSlabColumns / kSpan;
  constexpr int kCount = kSlabPairs * kSpans;
  const KUnits<Isa, 2, kSpans> units(from);
  const uint8_t* multiples = from + decltype(units)::kBytes;
  for (int i = 0; i < kCount; i += Isa::kLanes) {
    const Ints<Isa> both = load_lanes<Isa, uint16_t>(multiples + 2 * i);
    Isa::template times<2>([&](int row) {
      store_vector(to.scales + row * kCount + i, units.spread(i, row) * to_floats(both << (24 - 8 * row) >> 24));
    });
  }
  to.common_zero = kZero;
}

template <typename Isa>
void load_fixed_params(E8m0Scales /*scales*/, const uint8_t* from, SlabParams& to) {
  constexpr int kCount = kSlabPairs * kSlabColumns / E8m0Scales::kFinestSpan;
  for (int i = 0; i < kCount; i += Isa::kLanes) {
    const Ints<Isa> both = load_lanes<Isa, uint16_t>(from + 2 * i);
    Isa::template times<2>([&](int row) {
      const Ints<Isa> exponent = both >> 8 * row & 0xFF;
      store_vector(to.scales + row * kCount + i, exponent << 23 | ((exponent - 1) & 1 << 22));  // 0 is subnormal.
    });
  }
  to.common_zero = 0;
}

// For any other encoding, one by one.
template <PackedType Type>
void load_each_param(const ScaleFormat& format, const uint8_t* slab, SlabParams& to) {
  for (int pair = 0; pair < kSlabPairs; ++pair) {
    for (int span = 0; span < format.spans(); ++span) {
      const PairParams both{
          {Type::params(format, slab, span, 2 * pair), Type::params(format, slab, span, 2 * pair + 1)}};
      for (int row = 0; row < 2; ++row) {
        const int index = param_index<Type>(span, pair, row);
        to.scales[index] = both.rows[row].scale;
        if (format.extra != Extra::kNone) to.addends[index] = format.addend(both.rows[row]);
        if (format.has_zeros) to.zeros[index] = both.rows[row].zero;
      }
      to.common_zero = both.rows[0].zero;
    }
  }
}

template <PackedType Type, typename Isa>
void load_params(const ScaleFormat& format, const uint8_t* slab, SlabParams& to) {
  const uint8_t* from = slab + Type::kCodeBytes;
  if constexpr (requires { load_fixed_params<Isa>(Type{}, from, to); }) {
    load_fixed_params<Isa>(Type{}, from, to);
  } else if constexpr (HasFixedScales<Type>) {
    ScaleFormat known = Type::kFormat;
    known.pair_shift = format.pair_shift;
    load_each_param<Type>(known, slab, to);
  } else if (Type::kHasRowScales && format.by_rows) {
    std::fill_n(to.scales, format.spans() * kSlabRows, 1.0F);
    to.common_zero = Type::kMiddleLevel;
  } else if (std::is_same_v<Type, Int4> || format.pair_shift == 0) {
    load_float_params<Type, Isa>(format, from, to);
  } else {
    Baseline::run([&] { load_each_param<Type>(format, slab, to); });
  }
}

template <typename Isa>
Ints<Isa> load_zeros(const ScaleFormat& format, const SlabParams& params, int index) {
  return format.has_zeros ? load_vector<Ints<Isa>>(params.zeros + index) : repeated<Isa, Ints<Isa>>(params.common_zero);
}

}  // namespace tw::cpu
