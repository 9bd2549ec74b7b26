// Decodes four rows of a slab to FP32. A vector has eight bytes' codes of one row, in the slab's order of columns.
#pragma once

#include <array>

#include "common/weight_types/int8_grid.h"
#include "cpu/decoder.h"

namespace tw::cpu {

// Of both rows of a pair.
template <PackedType Type, typename Isa>
std::array<Ints, 2> load_codes(const uint8_t* slab, int pair, int panel, int vector) {
  const int byte = vector * kLanes;
  if constexpr (Type::kCodeBits == 8) {
    return {load_lanes<uint8_t>(slab + Type::offset(pair, panel, 0) + byte),
            load_lanes<uint8_t>(slab + Type::offset(pair, panel, 1) + byte)};
  } else if constexpr (Type::kCodeBits == 4) {
    const Ints both = load_lanes<uint8_t>(slab + pair_offset(pair, panel) + byte);
    return {both & 15, both >> 4};
  } else {
    // The high bits of these bytes are all in one word.
    constexpr int kHighBits = Type::kCodeBits - 4;
    const auto bit = [&](int lane) { return Type::high_bit(0, vector % 2 * 2 + lane / 4, lane % 4, 0); };
    const auto word =
        load_vector<int32_t>(slab + Type::high_offset(pair, vector / 2) + (panel * kHighBits + bit(0) / 32) * 4);
    const Ints high =
        repeated<Isa>(word) >> (Ints{bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6), bit(7)} & 31);
    const Ints low = load_lanes<uint8_t>(slab + Type::low_offset(pair, panel) + byte);
    constexpr int kMask = ((1 << kHighBits) - 1) << 4;
    return {(low & 15) | (high << 4 & kMask), low >> 4 | (high << (4 - kHighBits) & kMask)};
  }
}

// With `kOnGrid` the weights are mode a8's, in steps of their rows' grids.
template <PackedType Type, typename Isa, bool kOnGrid = false>
class FloatDecoder {
 public:
  using Kind = FloatKind;
  using Params = SlabParams;

  // `sixteenths` are those of the grids of a slab's rows.
  FloatDecoder(const ScaleFormat& format, const float* sixteenths) : format_(format), sixteenths_(sixteenths) {
    for (int step = 0; step < kMostSpans; ++step) spans_[step] = span_of(format, step);
    if constexpr (kHasTable) {
      for (int code = 0; code < 2 * kLanes; ++code) table_[code] = Type::level(code);
    }
  }

  void prepare(const uint8_t* slab, Params& params) const {
    load_params<Type, Isa>(format_, slab, params);
    for (int i = 0; kOnGrid && i < format_.spans() * kSlabRows; i += kLanes) {
      // As Int8Grid::byte_slope.
      float* own = &params.scales[i / kSlabRows][i % kSlabRows];
      Floats slopes = load_vector<Floats>(own) * load_vector<Floats>(sixteenths_ + i % kSlabRows) * 0.0625F;
      Isa::round_to_f16(slopes);
      std::memcpy(own, &slopes, sizeof slopes);
    }
  }

  // Calls `use(row of the four, vector of the slab, weights)`, for each row in the order of its vectors.
  template <typename Use>
  void decode(const uint8_t* slab, const Params& params, int first_row, const Use& use) const {
    for (int panel = 0; panel < 2; ++panel) {
#pragma GCC unroll 2
      for (int row = 0; row < kRows; row += 2) {
        const Lanes lanes[2] = {spread(params, panel, first_row + row), spread(params, panel, first_row + row + 1)};
        const auto take = [&](int i) {
          const auto [even, odd] = load_codes<Type, Isa>(slab, quotient(first_row + row, 2), panel, i);
          use(row, panel * kSlabVectors / 2 + i, weights(even, lanes[0]));
          use(row + 1, panel * kSlabVectors / 2 + i, weights(odd, lanes[1]));
        };
        Isa::template times<kSlabVectors / 2>(take);
      }
    }
  }

 private:
  static constexpr int kRows = Kind::kRows;
  static constexpr int kSlabVectors = Kind::kSlabVectors;
  static constexpr bool kHasTable = Type::kMiddleLevel == 0 && Type::kCodeBits == 4;

  struct Lanes {
    Floats scale;
    Ints zero;
    Floats addend;
  };

  // One row's parameters, for each lane of its codes. Any eight aligned bytes have the steps 0, 1, 0, 1, 2, 3, 2, 3.
  [[nodiscard]] Lanes spread(const Params& params, int panel, int row) const {
    static_assert(column_of_byte(5) / kStepColumns == 3 && column_of_byte(58) / kStepColumns == 0);
    const auto of = [&](const auto& field) {
      const auto all = [&](int step) { return repeated<Isa>(field[spans_[4 * panel + step]][row]); };
      const auto halves = [&](int step) {
        return __builtin_shufflevector(all(step), all(step + 2), 0, 1, 2, 3, 12, 13, 14, 15);
      };
      if (Type::kFinestSpan > kStepColumns || format_.span > kStepColumns) return halves(0);
      return __builtin_shufflevector(halves(0), halves(1), 0, 9, 2, 11, 4, 13, 6, 15);
    };
    return {bits_as<Floats>(of(params.scales)),
            format_.has_zeros ? of(params.zeros) : repeated<Isa>(params.common_zero),
            format_.extra != Extra::kNone ? bits_as<Floats>(of(params.addends)) : Floats{}};
  }

  [[nodiscard]] Floats weights(Ints codes, const Lanes& lanes) const {
    if constexpr (kOnGrid) return to_whole(to_floats(codes - lanes.zero) * lanes.scale);
    if constexpr (Type::kMiddleLevel != 0) return to_floats(codes - lanes.zero) * lanes.scale + lanes.addend;
    if constexpr (kHasTable) return look_up(table_, codes) * lanes.scale;
    // E4M3's fields, moved into FP16's, are 2^8 too small.
    return from_f16_bits((codes + (codes & 0x80)) << 7) * 256 * lanes.scale;
  }

  ScaleFormat format_;
  const float* sixteenths_;
  int spans_[kMostSpans] = {};  // Of each step.
  float table_[2 * kLanes] = {};
};

}  // namespace tw::cpu
