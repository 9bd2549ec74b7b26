// A warp's 16 columns of a state, and what one prepared chunk does to them. All is transposed, so that the result of
// each product is the first factor of the next: the state never leaves the registers, and warps exchange nothing.
#pragma once

#include "cuda/ops/delta_rule/chunk.cuh"

namespace tw::gpu {

// Values or outputs: a row for each of the warp's columns, and a column for each token.
struct TokenSquares {
  Square at[kTokenSteps];

  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kTokenSteps; ++i)
      at[i].for_each([&](float& sum, int row, int column) { visit(sum, row, i * kMmaSide + column); });
  }

  // Calls `visit(first column's, second column's, token)`.
  template <typename Visit>
  __device__ __forceinline__ void for_each_pair(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 4 * kTokenSteps; ++i) {
      float* half = at[i / 4].halves[i / 2 % 2];
      visit(half[i % 2], half[2 + i % 2], i / 2 * 8 + lane_index() % 4 * 2 + i % 2);
    }
  }

  // Adds `factors` times the transpose of the lower triangle that starts at a column of the tile.
  __device__ __forceinline__ void add_triangle(const TokenSquares& factors, PreparedTile tile, int column) {
#pragma unroll
    for (int step = 0; step < kTokenSteps; ++step) {
      uint32_t a[4];
      factors.at[step].round_into(a);
#pragma unroll
      for (int i = step; i < kTokenSteps; ++i) at[i].add_by_rows(a, tile, {i * kMmaSide, column + step * kMmaSide});
    }
  }
};

// Each column of a state is a linear problem of its own. It is kept divided by a power of two that suits FP16, and so
// BF16 values and FP32 states keep their range.
class ScanState {
 public:
  // Calls `visit(element, which of the thread's two columns, its row)`, with the true values.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
    multiply(units_);
    units_[0] = units_[1] = 1;
#pragma unroll
    for (int i = 0; i < kKeySteps; ++i)
      state_[i].for_each([&](float& element, int column, int row) { visit(element, column, i * kMmaSide + row); });
  }

  // The first of the thread's two columns, among the block's.
  __device__ __forceinline__ static int first_column() {
    return thread_index() / kWarpThreads * kMmaSide + lane_index() / 4 * 2;
  }

  // Replaces a chunk's values by its outputs.
  __device__ __forceinline__ void advance(ScanStage& stage, float scale) {
    const PreparedTile tile{stage.prepared};
    const auto own = [&](int token) -> float2& {
      return *reinterpret_cast<float2*>(&stage.tokens[token][first_column()]);
    };
    TokenSquares values;
    values.for_each_pair([&](float& first, float& second, int token) {
      const float2 pair = own(token);
      first = pair.x;
      second = pair.y;
    });
    rescale(values);
    TokenSquares recalled{};
    TokenSquares outputs{};
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      uint32_t a[4];
      state_[step].round_into(a);
#pragma unroll
      for (int i = 0; i < kTokenSteps; ++i) {
        recalled.at[i].add_by_rows(a, tile, {i * kMmaSide, kKeyColumn + step * kMmaSide});
        outputs.at[i].add_by_rows(a, tile, {i * kMmaSide, kQueryColumn + step * kMmaSide});
      }
    }
    recalled.for_each([&](float& sum, int /*row*/, int token) { sum *= stage.decays[0][token]; });
    outputs.for_each([&](float& sum, int /*row*/, int token) { sum *= stage.decays[0][token]; });
#pragma unroll
    for (int i = 0; i < kTokenSteps * 8; ++i)
      values.at[i / 8].halves[i / 4 % 2][i % 4] -= recalled.at[i / 8].halves[i / 4 % 2][i % 4];
    TokenSquares updates{};
    updates.add_triangle(values, tile, kSolveColumn);
    outputs.add_triangle(updates, tile, kScoreColumn);
    absorb(stage, updates);
    outputs.for_each_pair([&](float first, float second, int token) {
      own(token) = {first * scale * units_[0], second * scale * units_[1]};
    });
  }

 private:
  // A column's largest element or value becomes 2^7 to 2^8. A chunk's updates are at most 152 times that.
  static constexpr int kLargestExponent = 7;

  __device__ __forceinline__ void multiply(const float (&factors)[2]) {
#pragma unroll
    for (Square& square : state_)
      square.for_each([&](float& element, int column, int /*row*/) { element *= factors[column]; });
  }

  __device__ __forceinline__ void rescale(TokenSquares& values) {
    float largest[2] = {};
    const auto take = [&](float value, int column, int /*other*/) {
      largest[column] = fmaxf(largest[column], fabsf(value));
    };
#pragma unroll
    for (Square& square : state_) square.for_each(take);
    largest[0] *= units_[0];
    largest[1] *= units_[1];
    values.for_each(take);
    float inverses[2];
    float changes[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int found = warp_reduce<4>(bits_as<int>(largest[i]) >> 23, [](int a, int b) { return max(a, b); });
      const int exponent = max(found - kLargestExponent, 1);  // With FP32's bias.
      inverses[i] = bits_as<float>((254 - exponent) << 23);
      changes[i] = fminf(units_[i] * inverses[i], 0x1p127F);
      units_[i] = bits_as<float>(exponent << 23);
    }
    multiply(changes);
    values.for_each([&](float& value, int column, int /*token*/) { value *= inverses[column]; });
  }

  __device__ __forceinline__ void absorb(ScanStage& stage, TokenSquares updates) {
    const float decay = stage.decays[0][kDeltaChunk - 1];
    multiply({decay, decay});
    updates.for_each([&](float& update, int /*row*/, int token) { update *= stage.decays[1][token]; });
#pragma unroll
    for (int step = 0; step < kTokenSteps; ++step) {
      uint32_t a[4];
      updates.at[step].round_into(a);
#pragma unroll
      for (int i = 0; i < kKeySteps; ++i)
        state_[i].add_by_columns(a, {stage.prepared}, {step * kMmaSide, kKeyColumn + i * kMmaSide});
    }
  }

  Square state_[kKeySteps] = {};
  float units_[2] = {1, 1};  // What a 1 of each of the thread's columns stands for.
};

}  // namespace tw::gpu
