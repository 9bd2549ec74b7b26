// Multiplies a tile. For several tokens, a piece of a few weight rows is decoded into a strip, which stays in L1 while
// every token is multiplied against it. One token is multiplied as the weights are decoded. Both ways add in the same
// order, so a token's bits do not depend on the others.
#pragma once

#include <algorithm>

#include "cpu/decoder.h"

namespace tw::cpu {

// Baseline leaves the loops for one token out, since they would gain it little.
template <typename Isa>
inline constexpr bool kHasTokenLoops = !std::is_same_v<Isa, Baseline>;

template <typename Kind>
Kind::Weights load_x(const void* first, int vector) {
  return load_vector<typename Kind::Weights>(static_cast<const uint8_t*>(first) +
                                             vector * sizeof(typename Kind::Weights));
}

inline void add_totals(const Vector<float, 16>& totals, float* sums) {
  store_vector(sums, load_vector<Vector<float, 16>>(sums) + totals);
}

template <typename Kind, typename Isa>
struct alignas(kCacheLine) Strip {
  using Weights = Kind::Weights;

  Weights weights[kStripColumns / kLanesOf<Weights>][kDecodedRows];

  void multiply(const Tile& tile, Range columns, int first_row, Sums& sums) const {
    Isa::run([&] {
      const Tile own = tile;  // A copy, which no store can change.
      const int token = multiply_tokens<Kind::kTokens>(own, columns, 0, first_row, sums);
      const int last = Kind::kTokens > 3 ? multiply_tokens<2>(own, columns, token, first_row, sums) : token;
      multiply_tokens<1>(own, columns, last, first_row, sums);
    });
  }

 private:
  // Takes `kTokens` at a time, and returns the first that is left.
  template <int kTokens>
  int multiply_tokens(const Tile& tile, Range columns, int first, int first_row, Sums& sums) const {
    for (; first + kTokens <= tile.tokens; first += kTokens) {
      typename Kind::Sum partial[kTokens][kDecodedRows];
#pragma GCC unroll 32
      for (int j = 0; j < kDecodedRows * kTokens; ++j) partial[j % kTokens][j / kTokens] = typename Kind::Sum{};
      int i = 0;
      do {
        Weights values[kTokens];
#pragma GCC unroll 8
        for (int token = 0; token < kTokens; ++token)
          values[token] = load_x<Kind>(Kind::x(tile, first + token) + columns.first, i);
#pragma GCC unroll 32
        for (int j = 0; j < kDecodedRows * kTokens; ++j)
          Isa::add_products(weights[i][j / kTokens], values[j % kTokens], partial[j % kTokens][j / kTokens]);
      } while (++i < columns.count / kLanesOf<Weights>);
#pragma GCC unroll 8
      for (int token = 0; token < kTokens; ++token)
        add_totals(Kind::totals(partial[token], tile, first + token, columns), &sums[first + token][first_row]);
    }
    return first;
  }
};

// The slabs of a row block that hold one strip.
struct SlabRun {
  const uint8_t* first;
  int slab_bytes;
  Range columns;  // Whole panels.
  int pairs;      // Of rows that exist.

  [[nodiscard]] int slabs() const { return ceil_div(columns.count, kSlabColumns); }
  [[nodiscard]] const uint8_t* slab(int index) const { return first + index * slab_bytes; }
  [[nodiscard]] int panels(int slab) const { return columns.count - slab * kSlabColumns > kPanelColumns ? 2 : 1; }

  // While four rows of a slab are decoded, as large a share of a later one is fetched.
  void fetch(int index, int first_pair) const {
    const int pair_bytes = quotient(slab_bytes, kSlabPairs);
    const uint8_t* share = slab(index) + first_pair * pair_bytes;
    for (int offset = 0; offset < 2 * pair_bytes; offset += kCacheLine) prefetch(share + offset);
  }
};

// One token reads the slabs from front to back, and fetches so many ahead: the next one's parameters lie at its end,
// and are needed first.
inline constexpr int kSlabsAhead = 2;

// A last panel that is all padding is left out.
template <typename Visit>
void for_each_run(const LinearCall& call, const Tile& tile, const Visit& visit) {
  const WeightLayout& weight = call.weight;
  const int slab_bytes = weight.slab_bytes();
  const uint8_t* block = call.packed + int64_t{tile.row_block} * weight.slabs() * slab_bytes;
  const int pairs = ceil_div(std::min(kSlabRows, weight.n - tile.row_block * kSlabRows), 2);
  const int used = weight.gathered ? weight.packed_k : round_up(weight.lead + weight.k, kPanelColumns);
  for_each_range(used, kStripColumns, [&](Range columns) {
    visit(SlabRun{block + int64_t{columns.first} / kSlabColumns * slab_bytes, slab_bytes, columns, pairs});
  });
}

// Compiled once for both ways.
template <typename Isa, SlabDecoder Decoder>
void prepare(const Decoder& decoder, const uint8_t* slab, typename Decoder::Params& params) {
  Isa::run([&] { Decoder(decoder).prepare(slab, params); });  // A copy, which no store can change.
}

template <typename Isa, SlabDecoder Decoder>
void multiply_token(const Decoder decoder, const SlabRun run, const Tile& tile, Sums& sums) {
  using Kind = Decoder::Kind;
  typename Kind::Sum all[kSlabRows];
  const auto* x = Kind::x(tile, 0) + run.columns.first;
  for (int slab = 0; slab < run.slabs(); ++slab) {
    typename Decoder::Params params;
    prepare<Isa>(decoder, run.slab(slab), params);
    for (int pair = 0; pair < run.pairs; pair += kDecodedRows / 2) {
      run.fetch(slab + kSlabsAhead, pair);
      typename Kind::Sum partial[kDecodedRows];
      Isa::template times<kDecodedRows>(
          [&](int row) { partial[row] = slab == 0 ? typename Kind::Sum{} : all[2 * pair + row]; });
      const int panels = run.panels(slab);
#pragma GCC unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        decoder.decode(run.slab(slab), params, {pair, panel}, [&](int row, int vector, const auto& weights) {
          Isa::add_products(weights, load_x<Kind>(x + (2 * slab + panel) * kPanelColumns, vector), partial[row]);
        });
      }
      Isa::template times<kDecodedRows>([&](int row) { all[2 * pair + row] = partial[row]; });
    }
  }
  for (int row = 0; row < 2 * run.pairs; row += kDecodedRows)
    add_totals(Kind::totals(all + row, tile, 0, run.columns), &sums[0][row]);
}

template <typename Isa, SlabDecoder Decoder>
void multiply_tokens(const Decoder decoder, const SlabRun run, const Tile& tile, Sums& sums) {
  Strip<typename Decoder::Kind, Isa> strip;
  typename Decoder::Params params[kStripColumns / kSlabColumns];
  for (int slab = 0; slab < run.slabs(); ++slab) prepare<Isa>(decoder, run.slab(slab), params[slab]);
  for (int pair = 0; pair < run.pairs; pair += kDecodedRows / 2) {
    for (int slab = 0; slab < run.slabs(); ++slab) {
      run.fetch(slab + run.slabs(), pair);
      const int panels = run.panels(slab);
#pragma GCC unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        auto* to = strip.weights + (2 * slab + panel) * kPanelVectors<typename Decoder::Kind>;
        decoder.decode(run.slab(slab), params[slab], {pair, panel},
                       [&](int row, int vector, const auto& weights) { to[vector][row] = weights; });
      }
    }
    strip.multiply(tile, run.columns, 2 * pair, sums);
  }
}

template <typename Isa, SlabDecoder Decoder>
void multiply_packed(const Decoder& decoder, const LinearCall& call, const Tile& tile, Sums& sums) {
  for_each_run(call, tile, [&](const SlabRun& run) {
    if constexpr (kHasTokenLoops<Isa>) {
      if (tile.tokens == 1) {
        Isa::run([&] { multiply_token<Isa>(decoder, run, tile, sums); });
        return;
      }
    }
    Isa::run([&] { multiply_tokens<Isa>(decoder, run, tile, sums); });
  });
}

}  // namespace tw::cpu
