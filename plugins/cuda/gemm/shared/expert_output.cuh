// The epilogue of both grouped GEMM kernels. A thread holds two neighbouring weight rows, which in a gated stack are a
// gate and its up value, so it finishes its sums in registers and stores them itself.
#pragma once

#include "common/util/pending_octet.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/gemm/shared/grouped_work.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// Sums are finished in rounds of this many tokens, by a loop that stays rolled: it holds every activation's code.
inline constexpr int kRoundTokens = 32;

// Copies the sums of one round. Registers cannot be indexed, so it branches its way to them.
template <int kFirst, int kEnd, int kCount>
__device__ __forceinline__ void take_round(const float* all, int round, float (&sums)[kCount]) {
  if constexpr (kEnd - kFirst == 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) asm volatile("mov.f32 %0, %1;" : "=f"(sums[i]) : "f"(all[kFirst * kCount + i]));
  } else if (round < (kFirst + kEnd) / 2) {
    take_round<kFirst, (kFirst + kEnd) / 2>(all, round, sums);
  } else {
    take_round<(kFirst + kEnd) / 2, kEnd>(all, round, sums);
  }
}

// Adds up the first `kCount` sums of warps that divided K, in a fixed order. The warp with part 0 gets the result.
// `memory` has room for the sums of all the other parts, and `meet` is a barrier of all these warps.
template <int kCount, typename Meet>
__device__ __forceinline__ void add_parts(float* memory, int part, int parts, float* sums, const Meet& meet) {
  constexpr int kPartFloats = kCount * kWarpThreads;
  memory += lane_index();
  if (part != 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) memory[(part - 1) * kPartFloats + i * kWarpThreads] = sums[i];
  }
  meet();
  if (part != 0) return;
#pragma unroll 1
  for (int other = 1; other < parts; ++other, memory += kPartFloats) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += memory[i * kWarpThreads];
  }
}

// A thread's part of one band of a tile.
class BandOutput {
 public:
  // `row` is the band's first packed row.
  __device__ __forceinline__ BandOutput(const ExpertOutput& output, TileIndex tile, int row)
      : output_(output), tile_(tile), column_((row + lane_index() / 4 * 2) >> (output.gated ? 1 : 0)) {}

  // Before the main loop.
  __device__ __forceinline__ void prefetch_bias() const {
    if (output_.bias.data == nullptr) return;
    const auto* data = static_cast<const uint8_t*>(output_.bias.data);
    prefetch_to_l1(data + bias_offset(lane_index() % 2) * size_of_float(output_.bias.type));
  }

  // `first` counts within the tile. The sums are multiplied by `factor`, a power of two.
  template <int kChunks>
  __device__ __forceinline__ void write(const ChunkSums (&chunks)[kChunks], int first, float factor) const {
    PendingFloat biases[2];
    if (output_.bias.data != nullptr) {
#pragma unroll
      for (int row = 0; row < 2; ++row) biases[row] = PendingFloat(output_.bias, bias_offset(row));
    }
    float rows[2][2 * kChunks];
#pragma unroll
    for (int i = 0; i < 4 * kChunks; ++i)
      rows[i % 2][i / 2] = fmaf(chunks[i / 4].at[i % 4], factor, biases[i % 2].get());
    activate(rows);
    if (column_ < output_.columns) store(rows, first + lane_index() % 4 * 2);
  }

 private:
  // Of this thread's first or second row. One past the edge reads the last.
  [[nodiscard]] __device__ __forceinline__ int64_t bias_offset(int row) const {
    const int last = output_.columns - 1;
    const int column = output_.gated ? min_of(column_, last) + row * output_.columns : min_of(column_ + row, last);
    return tile_.expert * output_.bias.row_stride + column * output_.bias.column_stride;
  }

  template <int kCount>
  __device__ __forceinline__ static void swap_rows(float (&rows)[2][kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float first = rows[0][i];
      rows[0][i] = rows[1][i];
      rows[1][i] = first;
    }
  }

  // A gated result is left in the first row.
  template <int kCount>
  __device__ __forceinline__ void activate(float (&rows)[2][kCount]) const {
    const ExpertActivation& activation = output_.activation;
    if (!output_.gated && activation.kind == TW_ACTIVATION_NONE) return;
#pragma unroll 1
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (float& value : rows[0]) value = activation.gate(value);  // An ungated stack has no limit.
      activation.with_functor([&](const auto& functor) TW_INLINE_LAMBDA {
#pragma unroll
        for (float& value : rows[0]) value = functor(value);
      });
      if (output_.gated) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) rows[0][i] *= activation.up(rows[1][i]);
        return;
      }
      swap_rows(rows);
    }
  }

  // Stores `value(i)` for each of the thread's tokens that the tile has.
  template <int kCount, typename Value>
  __device__ __forceinline__ void store_tokens(int token, int column, const Value& value) const {
    const Matrix& y = output_.y;
    const int64_t row_bytes = y.row_stride * size_of_float(y.type);
    auto* first = static_cast<uint8_t*>(y.data) + (tile_.own.first + token) * row_bytes +
                  column * y.column_stride * size_of_float(y.type);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int further = i / 2 * kChunkTokens + i % 2;
      if (further < tile_.own.count - token)
        *reinterpret_cast<decltype(value(0))*>(first + further * row_bytes) = value(i);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store(float (&rows)[2][kCount], int token) const {
    const ValueType type = output_.y.type;
    const auto store_as = [&](int column, const auto& value)
                              TW_INLINE_LAMBDA { store_tokens<kCount>(token, column, value); };
    if (output_.in_pairs && type == ValueType::kF16) {
      store_as(column_, [&](int i) { return pack_pair<ValueType::kF16>(rows[0][i], rows[1][i]); });
    } else if (output_.in_pairs) {
      store_as(column_, [&](int i) { return pack_pair<ValueType::kBf16>(rows[0][i], rows[1][i]); });
    } else {
      const int end = min_of(column_ + (output_.gated ? 1 : 2), output_.columns);
#pragma unroll 1
      for (int column = column_; column < end; ++column) {
        if (type == ValueType::kF32) store_as(column, [&](int i) { return rows[0][i]; });
        if (type == ValueType::kF16) store_as(column, [&](int i) { return to_f16(rows[0][i]); });
        if (type == ValueType::kBf16) store_as(column, [&](int i) { return to_bf16(rows[0][i]); });
        swap_rows(rows);
      }
    }
  }

  const ExpertOutput& output_;
  TileIndex tile_;
  int column_;  // Of y.
};

}  // namespace tw::gpu
