#include "cpu/finish_tile.h"

#include "common/ops/epilogue_features.h"
#include "common/ops/finish_columns.h"
#include "cpu/instruction_sets.h"

namespace tw::cpu {
namespace {

[[gnu::flatten, gnu::noinline]] void finish_by_octets(const Epilogue e, const Tile& tile, const Sums& sums) {
  const int rows_per_output = e.gated ? 2 : 1;
  for (int row = 0; row < kSlabRows; row += kOctet * rows_per_output) {
    const auto products = [&](int token, int j) {
      return load_vector<Octet>(&sums[token - tile.first_token][row + j]);
    };
    finish_columns(e, {tile.first_token, tile.first_token + tile.tokens},
                   (tile.row_block * kSlabRows + row) / rows_per_output, products, Dice<false>(e));
  }
}

// What `finish_by_lines` has, which is all that a model's layers need.
constexpr uint32_t kLinePath = kColumnBias | kActivation | kGate | kAlpha | kResidual | kOtherOutputType |
                               kUnalignedOutput | kPartialOctet | kPartialPair | kIrregularResidual | kStridedResidual;

// A tile's outputs for one token.
template <int kCount>
struct Line {
  float at[kCount];

  template <typename Function>
  void transform(const Function& function) {
    for (int i = 0; i < kCount; ++i) at[i] = function(at[i], 0, i);
  }
};

// The arithmetic of `apply_stages`, in loops that become vectors.
template <typename Isa, bool kGated>
void finish_by_lines(const Epilogue e, const Tile& tile, const Sums& sums) {
  constexpr int kCount = kGated ? kSlabRows / 2 : kSlabRows;
  const int first = tile.row_block * kCount;
  const int count = min_of(kCount, e.columns - first);
  const auto load = [&](const Matrix& matrix, int64_t row, int column, Line<kCount>& line) {
    if (matrix.data == nullptr) return;
    load_floats<Isa>(matrix.data, row * matrix.row_stride + column * matrix.column_stride, matrix.column_stride,
                     matrix.type, count, line.at);
  };
  Line<kCount> bias{};
  Line<kCount> up_bias{};
  Line<kCount> residual{};
  load(e.bias, 0, first, bias);
  if (kGated) load(e.bias, 0, e.columns + first, up_bias);
  const float alpha = e.output_factor();
  for (int token = 0; token < tile.tokens; ++token) {
    const int64_t row = tile.first_token + token;
    load(e.residual, row, first, residual);
    Line<kCount> v;
    for (int i = 0; i < kCount; ++i) v.at[i] = sums[token][kGated ? 2 * i : i] + bias.at[i];
    Activate{}(e, v);
    for (int i = 0; kGated && i < kCount; ++i) v.at[i] *= sums[token][2 * i + 1] + up_bias.at[i];
    for (int i = 0; i < kCount; ++i) v.at[i] = multiply_add(alpha, v.at[i], residual.at[i]);
    store_floats<Isa>(e.y.data, row * e.y.row_stride + first * e.y.column_stride, e.y.column_stride, e.y.type, count,
                      v.at);
  }
}

}  // namespace

template <typename Isa>
void finish_tile(const Epilogue& epilogue, const Tile& tile, const Sums& sums) {
  if (!has_all(kLinePath, features_of(epilogue, ComputeType::kF32))) {
    finish_by_octets(epilogue, tile, sums);
  } else if (epilogue.gated) {
    Isa::run([&] { finish_by_lines<Isa, true>(epilogue, tile, sums); });
  } else {
    Isa::run([&] { finish_by_lines<Isa, false>(epilogue, tile, sums); });
  }
}

template void finish_tile<Baseline>(const Epilogue&, const Tile&, const Sums&);
#ifdef __x86_64__
template void finish_tile<Avx2>(const Epilogue&, const Tile&, const Sums&);
template void finish_tile<Avx512>(const Epilogue&, const Tile&, const Sums&);
#endif

}  // namespace tw::cpu
