// Decodes eight rows of an INT4 slab to the steps of mode a8's grids. They are 16-bit integers, since AVX2 multiplies
// those in fewer instructions than signed bytes. Of each 32 bytes of codes, one vector has the even ones and the next
// the odd ones.
#pragma once

#include "common/weight_types/int8_grid.h"
#include "cpu/decoder.h"

namespace tw::cpu {

template <typename Isa>
class GridDecoder {
 public:
  using Kind = ShortKind;

  // Each row's Int8Span. The lanes of a vector come from a panel's two halves in turn, two at a time, so four shorts
  // repeat. Spans of one step also differ between even and odd bytes.
  struct Params {
    struct alignas(sizeof(Ints)) Lines {
      int64_t slopes[kSlabRows];
      int64_t intercepts[kSlabRows];
    } lines[2][2];  // [panel][parity of the byte]
  };

  GridDecoder(const ScaleFormat& format, const float* sixteenths) : format_(format), sixteenths_(sixteenths) {}

  void prepare(const uint8_t* slab, Params& params) const {
    SlabParams given;
    load_params<Int4, Isa>(format_, slab, given);
    for (int panel = 0; panel < 2; ++panel) {
      for (int parity = 0; parity <= odd_parity(); ++parity) {
        const int spans[2] = {span_of(format_, 4 * panel + parity), span_of(format_, 4 * panel + parity + 2)};
        auto& lines = params.lines[panel][parity];
        for (int row = 0; row < kSlabRows; row += kLanes) {
          const SpanLines halves[2] = {lines_of(given, spans[0], row), lines_of(given, spans[1], row)};
          interleave(halves[0].slope, halves[1].slope, lines.slopes + row);
          interleave(halves[0].intercept, halves[1].intercept, lines.intercepts + row);
        }
      }
    }
  }

  // As FloatDecoder's.
  template <typename Use>
  void decode(const uint8_t* slab, const Params& params, int first_row, const Use& use) const {
    // A pair of rows is finished before the next, so that its sums stay in registers.
    const uint8_t* bytes = slab + pair_offset(quotient(first_row, 2), 0);
    Isa::template times<kRows>([&](int i) {
      const int row = i & -2;
      const int panel = i & 1;
      const auto steps = [&](int parity, int own_row, UnsignedShorts codes) {
        const auto& lines = params.lines[panel][parity];
        const int place = first_row + ((own_row & 1) | (own_row & 2) << 1 | (own_row & 4) >> 1);
        return bits_as<Shorts>(codes * repeated<Isa, UnsignedShorts>(lines.slopes[place]) +
                               repeated<Isa, UnsignedShorts>(lines.intercepts[place])) >>
               4;
      };
      Isa::template times<2>([&](int half) {
        const int vector = (panel * 2 + half) * 2;
        const auto codes = load_vector<UnsignedShorts>(bytes + panel * kPanelBytes + (row + half) * sizeof(Shorts));
        use(row, vector, steps(0, row, codes & 15));
        use(row + 1, vector, steps(0, row + 1, codes >> 4 & 15));
        use(row, vector + 1, steps(odd_parity(), row, codes >> 8 & 15));
        use(row + 1, vector + 1, steps(odd_parity(), row + 1, codes >> 12));
      });
    });
  }

 private:
  static constexpr int kRows = Kind::kRows;

  // Of eight rows.
  struct SpanLines {
    Ints slope;
    Ints intercept;
  };

  [[nodiscard]] int odd_parity() const { return format_.span == kStepColumns ? 1 : 0; }

  // In the order that is quickest to make: rows 0, 1, 4, 5, 2, 3, 6, 7.
  static void interleave(Ints first, Ints second, int64_t* to) {
    const auto twice = [](Ints values) {
      const auto halves = bits_as<Shorts>(values);
      return bits_as<Ints>(
          __builtin_shufflevector(halves, halves, 0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 12, 12, 14, 14));
    };
    const Ints low = __builtin_shufflevector(twice(first), twice(second), 0, 8, 1, 9, 4, 12, 5, 13);
    const Ints high = __builtin_shufflevector(twice(first), twice(second), 2, 10, 3, 11, 6, 14, 7, 15);
    std::memcpy(to, &low, sizeof low);
    std::memcpy(to + kLanes / 2, &high, sizeof high);
  }

  // A true comparison is -1, which turns the truncation into a floor.
  static Ints floor_of(Floats values) {
    const Ints truncated = __builtin_convertvector(values, Ints);
    return truncated + (to_floats(truncated) > values);
  }

  // As Int8Grid::span.
  [[nodiscard]] SpanLines lines_of(const SlabParams& given, int span, int row) const {
    const auto sixteenths = load_vector<Floats>(sixteenths_ + row);
    const Ints slope = floor_of(load_vector<Floats>(&given.scales[span][row]) * sixteenths) | 1;
    const Ints zero = format_.has_zeros ? load_vector<Ints>(&given.zeros[span][row]) : repeated<Isa>(given.common_zero);
    const Ints intercept = 7 + (slope >> 1 & 1) - zero * slope;
    if (format_.extra == Extra::kNone) return {slope, intercept};
    Floats middle;
    for (int lane = 0; lane < kLanes; ++lane)
      middle[lane] =
          fmaf(static_cast<float>(8 - zero[lane]), given.scales[span][row + lane], given.addends[span][row + lane]);
    return {slope, load_vector<Floats>(&given.addends[span][row]) == 0 ? intercept
                                                                       : 8 + floor_of(middle * sixteenths) - 8 * slope};
  }

  ScaleFormat format_;
  const float* sixteenths_;
};

}  // namespace tw::cpu
