// What the CPU's decoders share. A decoder first works out all of a slab's parameters, and then gives the weights of
// four rows in one panel at a time.
#pragma once

#include <array>

#include "cpu/slab_params.h"
#include "cpu/tile.h"

namespace tw::cpu {

inline constexpr int kDecodedRows = 4;
// The vectors that a panel of bytes fills.
template <typename Isa>
inline constexpr int kPieces = kPanelColumns / 4 / Isa::kLanes;

// A kind says what a decoder gives, and how that is multiplied. The sums of `kTokens` tokens and four rows fit in the
// registers, beside a vector for each token and one of weights.
template <typename Isa>
struct FloatKind {
  using Weights = Floats<Isa>;
  using Sum = Floats<Isa>;
  static constexpr int kTokens = (Isa::kRegisters - 1) / (kDecodedRows + 1);

  static const float* x(const Tile& tile, int token) { return tile.floats(token); }
  static Vector<float, 16> totals(const Sum* rows, const Tile& /*tile*/, int /*token*/, Range /*columns*/) {
    return lane_sums(rows);
  }
};

// Mode a8 with VNNI. That multiplies unsigned bytes by signed ones, so each weight is 128 too large.
template <typename Isa>
struct ByteKind {
  using Weights = ByteLanes<Isa>;
  using Sum = Ints<Isa>;
  static constexpr int kTokens = FloatKind<Isa>::kTokens;

  static const int8_t* x(const Tile& tile, int token) { return tile.whole(token).bytes(); }
  static Vector<float, 16> totals(const Sum* rows, const Tile& tile, int token, Range columns) {
    return to_floats(lane_sums(rows) - 128 * tile.whole(token).strip_sums()[quotient(columns.first, kStripColumns)]);
  }
  // Hands on the weights of a piece's even and odd bytes.
  template <typename Use>
  static void give(const Use& use, int row, int piece, const Shorts<Isa>& even, const Shorts<Isa>& odd) {
    use(row, piece, bits_as<Weights>((even & 0xFF) | odd << 8) ^ 0x80);
  }
};

// Mode a8 without it. AVX2's sums of two products of bytes would overflow.
template <typename Isa>
struct ShortKind {
  using Weights = Shorts<Isa>;
  using Sum = Ints<Isa>;
  static constexpr int kTokens = FloatKind<Isa>::kTokens - 1;  // A product needs a register too.

  static const int16_t* x(const Tile& tile, int token) { return tile.whole(token).shorts(); }
  static Vector<float, 16> totals(const Sum* rows, const Tile& /*tile*/, int /*token*/, Range /*columns*/) {
    return to_floats(lane_sums(rows));
  }
  template <typename Use>
  static void give(const Use& use, int row, int piece, const Shorts<Isa>& even, const Shorts<Isa>& odd) {
    use(row, 2 * piece, even);
    use(row, 2 * piece + 1, odd);
  }
};

template <typename Isa>
using WholeKind = std::conditional_t<Isa::kAddsByteProducts, ByteKind<Isa>, ShortKind<Isa>>;

template <typename Kind>
inline constexpr int kPanelVectors = kPanelColumns / kLanesOf<typename Kind::Weights>;

// Four neighbouring rows of one panel.
struct RowsOfPanel {
  int first_pair;
  int panel;
};

// `decode` calls `use(row of the four, vector of the panel, weights)`, for each row in the order of its vectors.
template <typename T>
concept SlabDecoder = requires(const T decoder, const uint8_t* slab, T::Params params, RowsOfPanel rows,
                               void (*use)(int, int, const typename T::Kind::Weights&)) {
  decoder.prepare(slab, params);
  decoder.decode(slab, params, rows, use);
};

// A piece of both rows of the first or the second pair, with a byte for each code, in the order of `byte_place`.
template <PackedType Type, typename Isa>
std::array<UnsignedInts<Isa>, 2> load_codes(const uint8_t* slab, RowsOfPanel rows, int pair, int piece) {
  const auto [first, panel] = rows;
  using Words = UnsignedInts<Isa>;
  constexpr uint32_t kNibbles = 0x0F0F0F0F;
  const auto load = [&](int offset) {
    return load_vector<Words>(slab + offset + pair * kPanelColumns + piece * sizeof(Words));
  };
  if constexpr (Type::kCodeBits == 8) {
    return {swap_codes<Isa>(load(Type::offset(first, panel, 0))), swap_codes<Isa>(load(Type::offset(first, panel, 1)))};
  } else if constexpr (Type::kCodeBits == 4) {
    const Words both = swap_codes<Isa>(load(pair_offset(first, panel)));
    return {both & kNibbles, both >> 4 & kNibbles};
  } else {
    // Each lane gets the word with its bytes' high bits, and shifts them to where those of a thread's first lane are.
    constexpr int kBits = Type::kCodeBits - 4;
    const int thread = 4 * pair + piece * Isa::kLanes / 4;
    const auto words =
        load_vector<Words>(slab + Type::high_offset(first, 0) + thread * Type::kLaneBytes + panel * kBits * 4);
    const Words high =
        shuffle(words, words,
                [](int i) { return i / 4 * Type::kLaneBytes / 4 + Type::high_bit(0, i % 4, 0, 0) / 32; }) >>
        make_vector<Words>([](int i) -> uint32_t { return Type::high_bit(0, i % 4, 0, 0) % 32; });
    const Words low = load(Type::low_offset(first, panel));
    const auto of_row = [&](int row) {
      constexpr uint32_t kEvenBytes = ((1 << kBits) - 1) * 0x00100010;
      return swap_codes<Isa>((low >> 4 * row & kNibbles) | (high << (4 - Type::high_bit(0, 0, 0, row)) & kEvenBytes) |
                             (high << (12 - Type::high_bit(0, 0, 1, row)) & kEvenBytes << 8));
    };
    return {of_row(0), of_row(1)};
  }
}

// The codes of one step, a lane each.
template <typename Isa>
Ints<Isa> codes_of_step(const UnsignedInts<Isa>& codes, int step) {
  auto own = bits_as<Ints<Isa>>(codes);
  Isa::keep_byte(step, own);
  return own;
}

}  // namespace tw::cpu
