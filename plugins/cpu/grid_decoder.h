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

  GridDecoder(const ScaleFormat& format, const float* sixteenths) : format_(format), sixteenths_(sixteenths) {}

  // As FloatDecoder's.
  template <typename Use>
  void decode(const uint8_t* slab, int first_row, const Use& use) const {
    for (int panel = 0; panel < 2; ++panel) {
      Lines lines[kPanelSteps];
      const int second =
          for_each_span(format_, panel, [&](int span, int place) { lines[place] = load(slab, span, first_row); });
      const RowLines even_bytes(lines[0], lines[second]);
      if (format_.span == kStepColumns) {
        decode_panel(slab, first_row, panel, even_bytes, RowLines(lines[1], lines[3]), use);
      } else {
        decode_panel(slab, first_row, panel, even_bytes, even_bytes, use);
      }
    }
  }

 private:
  static constexpr int kRows = Kind::kRows;

  // An Int8Span for each row.
  struct Lines {
    Ints slope;
    Ints intercept;
  };

  // The lanes of a vector come from the panel's two halves in turn, two at a time. So a row's line is four shorts.
  class RowLines {
   public:
    RowLines(const Lines& first, const Lines& second) {
      interleave(first.slope, second.slope, slopes_);
      interleave(first.intercept, second.intercept, intercepts_);
    }

    [[nodiscard]] Shorts at(int row, UnsignedShorts codes) const {
      return bits_as<Shorts>(codes * spread(slopes_, row) + spread(intercepts_, row)) >> 4;
    }

   private:
    static void interleave(Ints first, Ints second, int64_t (&to)[kRows]) {
      const auto twice = [](Ints values) {
        const auto halves = bits_as<Shorts>(values);
        return bits_as<Ints>(
            __builtin_shufflevector(halves, halves, 0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 12, 12, 14, 14));
      };
      // In the order that is quickest to make: rows 0, 1, 4, 5, 2, 3, 6, 7.
      const Ints both[2] = {__builtin_shufflevector(twice(first), twice(second), 0, 8, 1, 9, 4, 12, 5, 13),
                            __builtin_shufflevector(twice(first), twice(second), 2, 10, 3, 11, 6, 14, 7, 15)};
      std::memcpy(to, both, sizeof both);
      asm("" : "+m"(to));  // A load spreads a value for nothing, where the compiler would shuffle registers.
    }
    static UnsignedShorts spread(const int64_t (&values)[kRows], int row) {
      using Longs = int64_t __attribute__((vector_size(sizeof(Shorts))));
      const int64_t own = values[(row & 1) | (row & 2) << 1 | (row & 4) >> 1];
      return bits_as<UnsignedShorts>(Longs{own, own, own, own});
    }

    int64_t slopes_[kRows];
    int64_t intercepts_[kRows];
  };

  [[nodiscard]] Lines load(const uint8_t* slab, int span, int first_row) const {
    SpanVectors params;
    load_span<Int4, Isa, kRows>(format_, slab, span, first_row, params);
    Lines lines;
    if (format_.extra != Extra::kNone) {
      for (int row = 0; row < kRows; ++row) {
        Int8Grid grid;
        grid.sixteenths = sixteenths_[first_row + row];
        const Int8Span own = grid.span(params.scale[row], params.zero[row], params.addend[row]);
        lines.slope[row] = own.slope;
        lines.intercept[row] = own.intercept;
      }
      return lines;
    }
    // As Int8Grid::span without an addend. A true comparison is -1, which turns the truncation into a floor.
    const Floats exact = params.scale * load_vector<Floats>(sixteenths_ + first_row);
    const Ints truncated = __builtin_convertvector(exact, Ints);
    lines.slope = (truncated + (to_floats(truncated) > exact)) | 1;
    lines.intercept = 7 + (lines.slope >> 1 & 1) - params.zero * lines.slope;
    return lines;
  }

  template <typename Use>
  static void decode_panel(const uint8_t* slab, int first_row, int panel, const RowLines& even_bytes,
                           const RowLines& odd_bytes, const Use& use) {
    const uint8_t* bytes = slab + pair_offset(first_row >> 1, panel);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const int row = i & -2;
      const int vector = (panel * 2 + i % 2) * 2;
      const auto codes = load_vector<UnsignedShorts>(bytes + i * sizeof(Shorts));
      use(row, vector, even_bytes.at(row, codes & 15));
      use(row + 1, vector, even_bytes.at(row + 1, codes >> 4 & 15));
      use(row, vector + 1, odd_bytes.at(row, codes >> 8 & 15));
      use(row + 1, vector + 1, odd_bytes.at(row + 1, codes >> 12));
    }
  }

  ScaleFormat format_;
  const float* sixteenths_;
};

}  // namespace tw::cpu
