// Decodes INT4 and INT8 weights to the steps of their rows' grids, for mode a8.
#pragma once

#include "common/weight_types/int8_grid.h"
#include "cpu/decoder.h"

namespace tw::cpu {

// The Int8Grid of each of a tile's rows.
struct alignas(kCacheLine) Grids {
  float steps[kSlabRows];
  float sixteenths[kSlabRows];
};

// The Int8Span of a vector of rows. A lane has two shorts, for the two halves of a panel, as a lane of codes has.
template <typename Isa>
struct GridLines {
  UnsignedShorts<Isa> slopes;
  UnsignedShorts<Isa> intercepts;

  // As Int8Grid::span, for a step of a panel's first half and the step two further.
  GridLines(const ScaleFormat& format, const SlabParams& given, const Grids& grids, int step, int row) {
    using Pairs = UnsignedShorts<Isa>;
    const auto paired = [&](const auto& of_index) {
      const auto of_step = [&](int own) {
        return bits_as<UnsignedInts<Isa>>(of_index(span_of(format, own) * kSlabRows + row));
      };
      return bits_as<Pairs>((of_step(step) & 0xFFFF) | of_step(step + 2) << 16);
    };
    const auto in_sixteenths = [&](const Floats<Isa>& values) {
      Ints<Isa> whole;
      Isa::floor(values * load_vector<Floats<Isa>>(grids.sixteenths + row), whole);
      return whole;
    };
    slopes = paired([&](int i) { return in_sixteenths(load_vector<Floats<Isa>>(given.scales + i)); }) | 1;
    const Pairs zeros = format.has_zeros ? paired([&](int i) { return load_vector<Ints<Isa>>(given.zeros + i); })
                                         : repeated<Isa, Pairs>(given.common_zero * 0x10001);
    intercepts = 7 + (slopes >> 1 & 1) - zeros * slopes;
    if (format.extra == Extra::kNone) return;

    const Pairs middles = paired([&](int i) {
      const Floats<Isa> levels = to_floats(8 - load_zeros<Isa>(format, given, i));
      Floats<Isa> weights;
      for (int lane = 0; lane < Isa::kLanes; ++lane)
        weights[lane] = fmaf(levels[lane], given.scales[i + lane], given.addends[i + lane]);
      return in_sixteenths(weights);
    });
    const Pairs has_addend =
        paired([&](int i) { return -(load_vector<Ints<Isa>>(given.addends + i) & INT32_MAX) >> 31; });
    intercepts = ((8 + middles - 8 * slopes) & has_addend) | (intercepts & ~has_addend);
  }
};

template <PackedType Type, typename Isa>
class GridDecoder;

template <typename Isa>
class GridDecoder<Int4, Isa> {
 public:
  using Kind = WholeKind<Isa>;

  // [panel][parity of the step][row]. Only spans of one step need the second parity.
  struct alignas(kCacheLine) Params {
    uint32_t slopes[2][2][kSlabRows];
    uint32_t intercepts[2][2][kSlabRows];
  };

  GridDecoder(const ScaleFormat& format, const Grids& grids) : format_(format), grids_(&grids) {}

  void prepare(const uint8_t* slab, Params& params) const {
    SlabParams given;
    load_params<Int4, Isa>(format_, slab, given);
    for (int panel = 0; panel < 2; ++panel) {
      for (int parity = 0; parity <= odd_parity(); ++parity) {
        for (int row = 0; row < kSlabRows; row += Isa::kLanes) {
          const GridLines<Isa> lines(format_, given, *grids_, panel * kPanelSteps + parity, row);
          store_vector(&params.slopes[panel][parity][row], lines.slopes);
          store_vector(&params.intercepts[panel][parity][row], lines.intercepts);
        }
      }
    }
  }

  template <typename Use>
  void decode(const uint8_t* slab, const Params& params, RowsOfPanel rows, const Use& use) const {
    using Pairs = UnsignedShorts<Isa>;
    Isa::template times<kDecodedRows * kPieces<Isa>>([&](int i) {
      const int piece = i / 2 % kPieces<Isa>;
      const int pair = i / 2 / kPieces<Isa>;
      const int row = 2 * pair + i % 2;
      const auto steps = [&](int parity, const Pairs& codes) {
        const auto of = [&](const auto& field) {
          return repeated<Isa, Pairs>(field[rows.panel][parity][2 * rows.first_pair + row]);
        };
        return bits_as<Shorts<Isa>>(codes * of(params.slopes) + of(params.intercepts)) >> 4;
      };
      const auto codes = bits_as<Pairs>(load_codes<Int4, Isa>(slab, rows, pair, piece)[i % 2]);
      Kind::give(use, row, piece, steps(0, codes & 0xFF), steps(odd_parity(), codes >> 8));
    });
  }

 private:
  [[nodiscard]] int odd_parity() const { return format_.span == kStepColumns ? 1 : 0; }

  ScaleFormat format_;
  const Grids* grids_;
};

template <typename Isa>
class GridDecoder<Int8, Isa> {
 public:
  using Kind = WholeKind<Isa>;
  using Params = SlabParams;

  // With scales by rows, the codes are the steps, and the grids are not read.
  GridDecoder(const ScaleFormat& format, const Grids& grids) : format_(format), grids_(&grids) {}

  void prepare(const uint8_t* slab, Params& params) const {
    if (format_.by_rows) return;
    load_params<Int8, Isa>(format_, slab, params);
    for (int i = 0; i < format_.spans() * kSlabRows; i += Isa::kLanes) {
      // As Int8Grid::byte_slope.
      uint16_t slopes[Isa::kLanes];
      Isa::store_f16(load_vector<Floats<Isa>>(params.scales + i) *
                         load_vector<Floats<Isa>>(grids_->sixteenths + i % kSlabRows) * 0.0625F,
                     slopes);
      store_vector(params.scales + i, load_floats<Isa>(slopes, 0, ValueType::kF16));
      store_vector(params.zeros + i, load_zeros<Isa>(format_, params, i));
    }
  }

  template <typename Use>
  void decode(const uint8_t* slab, const Params& params, RowsOfPanel rows, const Use& use) const {
    const auto for_each_piece = [&](const auto& steps) {
      Isa::template times<kDecodedRows * kPieces<Isa>>([&](int i) {
        const int piece = i % kPieces<Isa>;
        const int row = i / kPieces<Isa>;
        const auto codes = load_codes<Int8, Isa>(slab, rows, row / 2, piece)[row % 2];
        Kind::give(use, row, piece, steps(codes, row, 0), steps(codes, row, 1));
      });
    };
    if (format_.by_rows) {
      for_each_piece([](const UnsignedInts<Isa>& codes, int /*row*/, int parity) {
        return bits_as<Shorts<Isa>>(bits_as<UnsignedShorts<Isa>>(codes) >> 8 * parity & 0xFF) - 128;
      });
      return;
    }
    for_each_piece([&](const UnsignedInts<Isa>& codes, int row, int parity) {
      const auto of_half = [&](int half) {
        const int index = span_of(format_, rows.panel * kPanelSteps + 2 * half) * kSlabRows + 2 * rows.first_pair + row;
        const Ints<Isa> levels =
            codes_of_step<Isa>(codes, 2 * half + parity) - repeated<Isa, Ints<Isa>>(params.zeros[index]);
        auto rounded = repeated<Isa, Floats<Isa>>(kRounder);
        Isa::add_products(to_floats(levels), repeated<Isa, Floats<Isa>>(params.scales[index]), rounded);
        return bits_as<UnsignedInts<Isa>>(rounded);
      };
      return bits_as<Shorts<Isa>>((of_half(0) & 0xFFFF) | of_half(1) << 16);
    });
  }

 private:
  ScaleFormat format_;
  const Grids* grids_;
};

}  // namespace tw::cpu
