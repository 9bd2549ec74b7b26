// Multiplies a tile. For several tokens, a piece of a few weight rows is decoded into a strip, which stays in L1 while
// every token is multiplied against it. One token is multiplied as the weights are decoded. Both ways add in the same
// order, so a token's bits do not depend on the others.
#pragma once

#include <algorithm>

#include "cpu/decoder.h"
#include "cpu/tile.h"

namespace tw::cpu {

inline constexpr int kStripColumns = 1024;  // Mode a8's sums of so many are still exact in FP32.
inline constexpr int kSumRows = 4;          // That are multiplied together.

template <typename Isa>
void add_products(const Floats& weights, const Floats& x, Floats& sums) {
  sums += weights * x;
}
template <typename Isa>
void add_products(const Shorts& weights, const Shorts& x, Ints& sums) {
  Isa::add_products(weights, x, sums);
}

// Adds the lanes of each of four rows' vectors to that row's sum.
template <typename Sum>
void add_lane_sums(const Sum* rows, float* sums) {
  using Four = float __attribute__((vector_size(kSumRows * 4)));
  const auto pairs = [](Sum a, Sum b) {
    return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
  };
  const Sum halves = pairs(pairs(rows[0], rows[1]), pairs(rows[2], rows[3]));
  const Four total =
      load_vector<Four>(sums) + __builtin_convertvector(__builtin_shufflevector(halves, halves, 0, 1, 2, 3) +
                                                            __builtin_shufflevector(halves, halves, 4, 5, 6, 7),
                                                        Four);
  std::memcpy(sums, &total, sizeof total);
}

template <typename Kind, typename Isa>
struct Strip {
  using Vector = Kind::Vector;
  static constexpr int kVectorColumns = kSlabColumns / Kind::kSlabVectors;

  Vector weights[kStripColumns / kVectorColumns][Kind::kRows];

  // Where a token's staged row has these columns.
  static const Vector* x_of(const Tile& tile, int token, int column) {
    return reinterpret_cast<const Vector*>(tile.x + token * tile.pitch) + column / kVectorColumns;
  }

  void multiply(const Tile& tile, Range columns, int first_row, Sums& sums) const {
    Isa::run([&] {
      int token = 0;
      for (; token + Kind::kTokens <= tile.tokens; token += Kind::kTokens)
        multiply_tokens<Kind::kTokens>(tile, columns, token, &sums[token][first_row]);
      for (; token < tile.tokens; ++token) multiply_tokens<1>(tile, columns, token, &sums[token][first_row]);
    });
  }

 private:
  template <int kTokens>
  void multiply_tokens(const Tile& tile, Range columns, int first_token, float* sums) const {
    for (int first_row = 0; first_row < Kind::kRows; first_row += kSumRows) {
      typename Kind::Sum partial[kTokens][kSumRows] = {};
      for (int i = 0; i < columns.count / kVectorColumns; ++i) {
        Vector values[kTokens];
#pragma GCC unroll 4
        for (int token = 0; token < kTokens; ++token) values[token] = x_of(tile, first_token + token, columns.first)[i];
#pragma GCC unroll 16
        for (int j = 0; j < kSumRows * kTokens; ++j)
          add_products<Isa>(weights[i][first_row + j / kTokens], values[j % kTokens],
                            partial[j % kTokens][j / kTokens]);
      }
#pragma GCC unroll 4
      for (int token = 0; token < kTokens; ++token) add_lane_sums(partial[token], sums + token * kSlabRows + first_row);
    }
  }
};

// Some of the slabs of a row block.
struct SlabRun {
  const uint8_t* first;
  int slab_bytes;
  Range columns;
  int rows;  // That exist.

  [[nodiscard]] int slabs() const { return columns.count / kSlabColumns; }
  [[nodiscard]] const uint8_t* slab(int index) const { return first + index * slab_bytes; }
};

// Compiled once for both ways.
template <typename Isa, typename Decoder>
void prepare(const Decoder& decoder, const uint8_t* slab, typename Decoder::Params& params) {
  Isa::run([&] { Decoder(decoder).prepare(slab, params); });  // A copy, which no store can change.
}

// It reads the slabs from front to back, and fetches two ahead: the next one's parameters lie at its end, and are
// needed first.
template <typename Isa, typename Decoder>
void multiply_token(const Decoder decoder, const SlabRun run, const Tile& tile, Sums& sums) {
  using Sum = Decoder::Kind::Sum;
  Sum all[kSlabRows] = {};
  for (int slab = 0; slab < run.slabs(); ++slab) {
    const auto* x = Strip<typename Decoder::Kind, Isa>::x_of(tile, 0, run.columns.first + slab * kSlabColumns);
    typename Decoder::Params params;
    prepare<Isa>(decoder, run.slab(slab), params);
    for (int first_row = 0; first_row < run.rows; first_row += Decoder::Kind::kRows) {
      prefetch_share(run.slab(slab + 2), run.slab_bytes, {first_row, Decoder::Kind::kRows});
      Sum partial[Decoder::Kind::kRows];
#pragma GCC unroll 8
      for (int row = 0; row < Decoder::Kind::kRows; ++row) partial[row] = all[first_row + row];
      decoder.decode(run.slab(slab), params, first_row, [&](int row, int vector, const auto& weights) {
        add_products<Isa>(weights, x[vector], partial[row]);
      });
#pragma GCC unroll 8
      for (int row = 0; row < Decoder::Kind::kRows; ++row) all[first_row + row] = partial[row];
    }
  }
  for (int row = 0; row < run.rows; row += kSumRows) add_lane_sums(all + row, &sums[0][row]);
}

template <typename Isa, typename Decoder>
void multiply_tokens(const Decoder decoder, const SlabRun run, const Tile& tile, Sums& sums) {
  Strip<typename Decoder::Kind, Isa> strip;
  typename Decoder::Params params[kStripColumns / kSlabColumns];
  for (int slab = 0; slab < run.slabs(); ++slab) prepare<Isa>(decoder, run.slab(slab), params[slab]);
  for (int first_row = 0; first_row < run.rows; first_row += Decoder::Kind::kRows) {
    for (int slab = 0; slab < run.slabs(); ++slab) {
      prefetch_share(run.slab(slab + run.slabs()), run.slab_bytes, {first_row, Decoder::Kind::kRows});
      auto* to = strip.weights + slab * Decoder::Kind::kSlabVectors;
      decoder.decode(run.slab(slab), params[slab], first_row,
                     [&](int row, int vector, const auto& weights) { to[vector][row] = weights; });
    }
    strip.multiply(tile, run.columns, first_row, sums);
  }
}

template <typename Isa, typename Decoder>
void multiply_packed(const Decoder& decoder, const LinearCall& call, const Tile& tile, Sums& sums) {
  const WeightLayout& weight = call.weight;
  const int slab_bytes = weight.slab_bytes();
  const uint8_t* block = call.packed + int64_t{tile.row_block} * weight.slabs() * slab_bytes;
  const int rows = std::min(kSlabRows, weight.n - tile.row_block * kSlabRows);
  for_each_range(weight.packed_k, kStripColumns, [&](Range columns) {
    const SlabRun run{block + int64_t{columns.first} / kSlabColumns * slab_bytes, slab_bytes, columns, rows};
    if constexpr (!std::is_same_v<Isa, Baseline>) {
      if (tile.tokens == 1) {
        Isa::run([&] { multiply_token<Isa>(decoder, run, tile, sums); });
        return;
      }
    }
    Isa::run([&] { multiply_tokens<Isa>(decoder, run, tile, sums); });
  });
}

// Columns past K become zeros.
template <typename Isa, ValueType kType, typename FloatStrip>
void load_dense_row(const Matrix& dense, int64_t source_row, int k, Range columns, FloatStrip& strip, int row) {
  const int64_t first = source_row * dense.row_stride + columns.first * dense.column_stride;
  const int existing = std::min(columns.count, k - columns.first);
  int i = 0;
  for (; dense.column_stride == 1 && i + kLanes <= existing; i += kLanes)
    strip.weights[i / kLanes][row] = load_floats<Isa>(dense.data, first + i, kType);
  for (; i < columns.count; ++i)
    strip.weights[i / kLanes][row][i % kLanes] =
        i < existing ? load_float(dense.data, first + i * dense.column_stride, kType) : 0;
}

// Rows past N repeat the last.
template <typename Isa>
void multiply_dense(const LinearCall& call, const Tile& tile, Sums& sums) {
  const WeightLayout weight = call.weight;
  const Matrix dense = call.dense.of_batch(tile.batch);
  const int block_row = tile.row_block * kSlabRows;
  Strip<FloatKind, Isa> strip;
  for_each_range(weight.packed_k, kStripColumns, [&](Range columns) {
    for (int first_row = 0; first_row < std::min(kSlabRows, weight.n - block_row); first_row += FloatKind::kRows) {
      for (int row = 0; row < FloatKind::kRows; ++row) {
        const int source = weight.source_row(std::min(block_row + first_row + row, weight.n - 1));
        switch (dense.type) {
          case ValueType::kF16:
            load_dense_row<Isa, ValueType::kF16>(dense, source, weight.k, columns, strip, row);
            break;
          case ValueType::kBf16:
            load_dense_row<Isa, ValueType::kBf16>(dense, source, weight.k, columns, strip, row);
            break;
          default: load_dense_row<Isa, ValueType::kF32>(dense, source, weight.k, columns, strip, row); break;
        }
      }
      strip.multiply(tile, columns, first_row, sums);
    }
  });
}

}  // namespace tw::cpu
