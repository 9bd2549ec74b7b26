// Multiplies one token by INT4 weights in mode a8, without ever forming their steps. A weight's steps are
// q = (code x slope + intercept) >> 4, so
//
//   16 q = code x slope + intercept - 15 + shortfall
//
// where the shortfall, 0 to 15, is the complement of the four bits that the shift drops. Codes and shortfalls are small
// enough to be multiplied by x as bytes, which takes half the instructions of shorts. The slope then multiplies a
// span's sums, and the intercept the sum of its x. All of it is exact, so the bits are those of GridDecoder.
#pragma once

#include "cpu/grid_decoder.h"
#include "cpu/strip.h"

namespace tw::cpu {

// Spans must have at least two steps, so that the two bytes of a short share their slope.
template <typename Isa>
class GridToken {
 public:
  GridToken(const ScaleFormat& format, const Grids& grids, const SlabRun& run, const WholeRow& x)
      : format_(format),
        grids_(grids),
        run_(run),
        x_(x.bytes() + run.columns.first),
        half_sums_(x.half_sums() + run.columns.first / kHalfColumns) {}

  void multiply(float* sums) const {
    Ints<Isa> all[kSlabRows];
    alignas(kCacheLine) int32_t of_intercepts[kSlabRows] = {};
    for (int slab = 0; slab < run_.slabs(); ++slab) {
      Lines lines[2];
      prepare(slab, lines, of_intercepts);
      for (int pair = 0; pair < run_.pairs; pair += kDecodedRows / 2) {
        run_.fetch(slab + kSlabsAhead, pair);
        Ints<Isa> partial[kDecodedRows];
        Isa::template times<kDecodedRows>(
            [&](int row) { partial[row] = slab == 0 ? Ints<Isa>{} : all[2 * pair + row]; });
        add_panel(slab, {pair, 0}, lines[0], partial);
        if (run_.panels(slab) > 1) add_panel(slab, {pair, 1}, lines[1], partial);
        Isa::template times<kDecodedRows>([&](int row) { all[2 * pair + row] = partial[row]; });
      }
    }
    for (int row = 0; row < 2 * run_.pairs; row += kDecodedRows) {
      const auto sixteenths = lane_sums(all + row) + load_vector<Vector<int32_t, 16>>(of_intercepts + row);
      add_totals(to_floats(sixteenths >> 4), sums + row);
    }
  }

 private:
  using Pairs = UnsignedShorts<Isa>;

  // Of a panel, as in GridLines. The last four bits of slope and intercept decide the shortfall, and no product or sum
  // of those passes 255. So one short can work out two bytes.
  struct alignas(kCacheLine) Lines {
    uint32_t slopes[kSlabRows];
    uint32_t low_slopes[kSlabRows];
    uint32_t low_intercepts[kSlabRows];  // In both bytes.
  };

  void prepare(int slab, Lines (&lines)[2], int32_t* of_intercepts) const {
    SlabParams given;
    load_params<Int4, Isa>(format_, run_.slab(slab), given);
    for (int panel = 0; panel < run_.panels(slab); ++panel) {
      const auto x_sums = repeated<Isa, Shorts<Isa>>(load_vector<int32_t>(half_sums_ + 2 * (2 * slab + panel)));
      for (int row = 0; row < kSlabRows; row += Isa::kLanes) {
        const GridLines<Isa> own(format_, given, grids_, panel * kPanelSteps, row);
        store_vector(lines[panel].slopes + row, own.slopes);
        store_vector(lines[panel].low_slopes + row, own.slopes & 15);
        store_vector(lines[panel].low_intercepts + row, (own.intercepts & 15) * 0x0101);
        auto sum = load_vector<Ints<Isa>>(of_intercepts + row);
        Isa::add_products(bits_as<Shorts<Isa>>(own.intercepts - 15), x_sums, sum);
        store_vector(of_intercepts + row, sum);
      }
    }
  }

  void add_panel(int slab, RowsOfPanel rows, const Lines& lines, Ints<Isa>* partial) const {
    Isa::template times<kDecodedRows>([&](int row) {
      const int index = 2 * rows.first_pair + row;
      Shorts<Isa> of_codes{};
      Shorts<Isa> of_shortfalls{};  // NOLINT(misc-const-correctness): VNNI has no need of it.
      Isa::template times<kPieces<Isa>>([&](int piece) {
        const auto x = load_x<ByteKind<Isa>>(x_ + (2 * slab + rows.panel) * kPanelColumns, piece);
        const auto codes = bits_as<Pairs>(load_codes<Int4, Isa>(run_.slab(slab), rows, row / 2, piece)[row % 2]);
        const Pairs dropped =
            codes * repeated<Isa, Pairs>(lines.low_slopes[index]) + repeated<Isa, Pairs>(lines.low_intercepts[index]);
        const auto shortfalls = bits_as<ByteLanes<Isa>>(~dropped & 0x0F0F);
        Isa::add_products(bits_as<ByteLanes<Isa>>(codes), x, of_codes);
        if constexpr (Isa::kAddsByteProducts) {
          Isa::add_products(shortfalls, x, partial[row]);
        } else {
          Isa::add_products(shortfalls, x, of_shortfalls);
        }
      });
      Isa::add_products(of_codes, repeated<Isa, Shorts<Isa>>(lines.slopes[index]), partial[row]);
      if (!Isa::kAddsByteProducts) Isa::add_products(of_shortfalls, Shorts<Isa>{} + 1, partial[row]);
    });
  }

  ScaleFormat format_;
  const Grids& grids_;
  SlabRun run_;
  const int8_t* x_;
  const int16_t* half_sums_;
};

}  // namespace tw::cpu
