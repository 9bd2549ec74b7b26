// The tile-copy layer's index maps: coverage, edges, bank conflicts, and agreement with the MMA's fragments.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <vector>

#include "common/weight_types/ortho_layout.h"
#include "cuda/copy/ring.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/mma/band_layout.h"
#include "cuda/mma/fragment_layout.h"
#include "cuda/ops/copy/strided_copy.h"

namespace tw::gpu {
namespace {

template <typename Copy>
bool covers_each_element_once() {
  std::vector<int> visits(size_t{Copy::kRows} * Copy::kColumns);
  for (int thread = 0; thread < Copy::kThreads; ++thread) {
    for (int value = 0; value < Copy::kValues; ++value) {
      const Coord at = Copy::coord(thread, value);
      for (int i = 0; i < Copy::Atom::kElements; ++i) ++visits.at(at.row * Copy::kColumns + at.column + i);
    }
  }
  return std::ranges::all_of(visits, [](int count) { return count == 1; });
}

// The most words that share a bank, among the lanes that shared memory serves together: 128 bytes' worth.
template <typename Copy, typename Offset>
size_t bank_load(const Offset& byte_offset) {
  constexpr int kWords = sizeof(typename Copy::Atom::Value) / 4;
  size_t most = 0;
  for (int value = 0; value < Copy::kValues; ++value) {
    for (int first = 0; first < 32; first += 32 / kWords) {
      std::array<std::set<int>, 32> banks;
      for (int i = 0; i < 32; ++i) {
        const int word = byte_offset(first + i / kWords, value) / 4 + i % kWords;
        banks.at(word % 32).insert(word);
        most = std::max(most, banks.at(word % 32).size());
      }
    }
  }
  return most;
}

template <typename Copy, typename Tile>
size_t bank_load(Coord origin = {}) {
  return bank_load<Copy>([&](int lane, int value) { return Tile::byte_offset(Copy::coord(lane, value, origin)); });
}

TEST_SUITE("layouts") {
  TEST_CASE_TEMPLATE("a copy covers its tile", Copy, BandCopy, ChunkCopy, OctetCopy, RoundedCopy, LineStore,
                     LineStoreApart, RowsCopy<uint16_t, 96, 128, 128>, RowsCopy<float, 8, 128, 96>,
                     RowsCopy<uint16_t, 16, 64, 32>) {
    CHECK(covers_each_element_once<Copy>());
  }

  TEST_CASE("the kernels' copies have no bank conflicts") {
    CHECK(bank_load<BandCopy, BandTile>() == 1);
    CHECK(bank_load<ChunkCopy, ChunkTile>() == 1);
    for (int band = 0; band < 4; ++band) {
      CHECK(bank_load<RoundedCopy, SharedTile<uint16_t, 8, 64, Swizzle128>>({0, band * kBandRows}) == 1);
    }
    CHECK(bank_load<RoundedCopy, SharedTile<uint16_t, 8, 64>>() == 4);  // What the swizzle is for.
    CHECK(bank_load<OctetCopy>([](int lane, int value) {
            const OctetShare own = octet_share(lane, false);
            return own.first_token / kChunkTokens * ChunkTile::kBytes +
                   ChunkTile::byte_offset(OctetCopy::coord(lane, value, {own.row / 2, 0}));
          }) == 1);
  }

  TEST_CASE("a tile of lines is written and read without bank conflicts, and its readers cover it") {
    using Lines = LineTile<32>;
    for (int column = 0; column < kSlabRows; column += kBandRows) {
      CHECK(bank_load<LineStore, Lines>({0, column}) == 1);
      for (const int half : {0, 8}) CHECK(bank_load<LineStoreApart, Lines>({0, column + half}) == 1);
    }
    CHECK(bank_load<LineLoad>([](int lane, int value) {
            const OctetShare own = line_share(lane, false);
            return Lines::byte_offset(LineLoad::coord(0, value, {own.first_token, own.row}));
          }) == 1);
    for (const bool gated : {false, true}) {
      std::set<int> offsets;
      for (int thread = 0; thread < 128; ++thread) {
        const OctetShare own = line_share(thread, gated);
        for (int token = own.first_token; token < Lines::kRows; token += own.token_step) {
          for (int i = 0; i < (gated ? 16 : 8); ++i)
            CHECK(offsets.insert(Lines::byte_offset({token, own.row + i})).second);
        }
      }
      CHECK(offsets.size() == Lines::kBytes / 4);
      CHECK(*offsets.rbegin() == Lines::kBytes - 4);
    }
  }

  TEST_CASE("a place in a square, plus whole squares, has the address of their sum") {
    using Tile = PanelTile<32, 128>;
    std::vector<uint16_t> memory(Tile::kBytes / 2);
    const Tile tile{memory.data()};
    for (int row = 0; row < 32; ++row) {
      for (int column = 0; column < 128; column += 8) {
        const Coord own{row % 16, column % 16};
        CHECK(tile.address(own, {row - own.row, column - own.column}) == tile.address({row, column}));
      }
    }
  }

  TEST_CASE("two shuffles turn the rows r and r + 8 into neighbours") {
    for (int lane = 0; lane < 32; ++lane) {
      const PairExchange exchange(lane);
      for (int shuffle = 0; shuffle < 2; ++shuffle) {
        const int source = exchange.source(shuffle);
        const bool high = PairExchange(source).sends_high_first == (shuffle == 0);
        const bool odd = exchange.gets_odd_first == (shuffle == 0);
        CHECK(source % 4 == lane % 4);
        CHECK(source / 4 + (high ? 8 : 0) == lane / 4 * 2 + (odd ? 1 : 0));
      }
    }
  }

  TEST_CASE_TEMPLATE("a matrix copy's rows cover its fragment, and padding keeps them in different banks", Fragment,
                     FragmentA, FragmentB, FragmentWideB) {
    using Row = TiledCopy<VectorAtom<uint16_t, 8>, Layout<1, 1>>;
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i) {
        // `ldmatrix` gives a lane the pair lane mod 4 of row lane / 4, whose address lane 8i + that row supplies.
        const Coord row = matrix_row<Fragment>(8 * i + lane / 4);
        CHECK(Fragment::coord(lane, i).row == row.row);
        CHECK(Fragment::coord(lane, i).column == row.column + lane % 4 * 2);
      }
    }
    for (const int pitch : {40, 72, 136, 1032}) {
      CHECK(bank_load<Row>([&](int lane, int /*value*/) {
              return 2 * (matrix_row<Fragment>(lane).row * pitch + matrix_row<Fragment>(lane).column);
            }) == 1);
    }
  }

  TEST_CASE("the 128-byte swizzle is the hardware's") {
    using Tile = SharedTile<uint16_t, 16, 64, Swizzle128>;
    for (int row = 0; row < Tile::kRows; ++row) {
      for (int piece = 0; piece < 8; ++piece)
        CHECK(Tile::byte_offset({row, 8 * piece + 3}) == 128 * row + 16 * (piece ^ (row % 8)) + 6);
    }
  }

  TEST_CASE("past an edge, loads give zeros and stores write nothing") {
    using Copy = TiledCopy<VectorAtom<int, 2>, Layout<2, 2>, Layout<2, 1>>;
    alignas(16) std::array<int, 16> from{};
    std::iota(from.begin(), from.end(), 1);
    alignas(16) std::array<int, 16> to{};
    to.fill(-1);
    for (int thread = 0; thread < Copy::kThreads; ++thread) {
      Copy::store(GlobalTile<int>{to.data(), 4, 3, 4}, thread,
                  Copy::load(GlobalTile<int>{from.data(), 4, 4, 2}, thread));
    }
    CHECK((to == std::array{1, 2, 0, 0, 5, 6, 0, 0, 9, 10, 0, 0, -1, -1, -1, -1}));
  }

  TEST_CASE("a thread's 16 bytes of codes are its A fragments") {
    // In m16k16, register i of lane l holds columns 2 (l mod 4) + 8 (i / 2) and the next, of row l / 4 + 8 (i mod 2).
    for (int lane = 0; lane < 32; ++lane) {
      for (int panel = 0; panel < 2; ++panel) {
        CHECK(BandTile::byte_offset(BandCopy::coord(lane, panel)) == pair_offset(lane / 4, panel) + lane % 4 * 16);
      }
      for (int step = 0; step < 4; ++step) {
        for (int i = 0; i < 4; ++i) {
          const int byte = lane % 4 * 16 + fragment_word(step, i) * 4 + fragment_byte(step);
          const int column = step * kStepColumns + lane % 4 * 2 + i / 2 * 8;
          CHECK(column_of_byte(byte) == column);
          CHECK(column_of_byte(byte + 2) == column + 1);
        }
      }
    }
  }

  TEST_CASE("a thread's two pieces of codes are its INT8 fragments, and lie in different banks") {
    for (int column = 0; column < kPanelColumns; ++column) CHECK(column_of_byte(byte_of_column(column)) == column);
    for (int turn = 0; turn < 2; ++turn) {
      for (int lane = 0; lane < 32; ++lane) {
        const int offset = int8_piece_offset(lane, turn);
        CHECK(offset / kPanelColumns == lane / 4);
        const int first = lane % 4 * 4 + (takes_later_first(lane) == (turn == 0) ? 2 : 0);
        for (int run = 0; run < 4; ++run)
          CHECK(column_of_byte(offset % kPanelColumns + run / 2 * 4 + fragment_byte(run)) ==
                run * kStepColumns + first);
      }
      CHECK(bank_load<TiledCopy<VectorAtom<int, 2>, Layout<1, 32>>>(
                [&](int lane, int /*value*/) { return int8_piece_offset(lane, turn); }) == 1);
    }
  }

  TEST_CASE("an Ortho entry's positions are its place among the A fragments") {
    for (int row = 0; row < kBandRows; ++row) {
      for (int column = 0; column < kSlabColumns; ++column) {
        const OrthoEntry entry{OrthoEntry::position_of(row, column)};
        CHECK((entry.row() == row && entry.column() == column));
        // Matrices of 8 rows x 16 bytes: the even rows', then the odd rows', and so on along the band.
        for (const int width : {8, 16}) {
          CHECK((width == 8 ? entry.position() : entry.byte_position()) ==
                ((column / width * 2 + row % 2) * 8 + row / 2) * width + column % width);
        }
      }
    }
  }

  TEST_CASE("a square of 16-bit elements is transposed without bank conflicts") {
    using Square = Transposition<uint16_t, 8>;
    CHECK(covers_each_element_once<Square::Copy>());
    CHECK(bank_load<Square::Copy, Square::Tile>() == 1);
    using Word = TiledCopy<VectorAtom<int, 1>, Layout<1, 32>, Layout<Square::Copy::kValues, 1>>;
    CHECK(bank_load<Word>([](int lane, int value) {
            const Coord own = Square::Copy::coord(lane, value);
            return Square::Tile::byte_offset({own.column, own.row});
          }) == 1);
  }

  TEST_CASE("a ring's parity flips with each lap") {
    RingPosition position;
    for (int i = 0; i < 10; ++i, position.advance(3)) {
      CHECK(position.stage == i % 3);
      CHECK(position.parity == i / 3 % 2);
    }
  }
}

}  // namespace
}  // namespace tw::gpu
