// The epilogue of both grouped GEMM kernels. A thread holds two neighbouring weight rows, which in a gated stack are a
// gate and its up value, so it finishes its sums in registers and stores them itself.
#pragma once

#include "common/util/pending_octet.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/gemm/shared/grouped_work.h"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// In general, sums are finished in rounds of this many tokens, by a loop that stays rolled: it holds every activation's
// code.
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

// A predicated store. The compiler would branch around each, with the arithmetic that leads to it.
__device__ __forceinline__ void store_if(bool condition, uint32_t* to, uint32_t value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u32 [%0], %1; }" ::"l"(to), "r"(value),
               "r"(static_cast<uint32_t>(condition)));
}
__device__ __forceinline__ void store_if(bool condition, uint16_t* to, uint16_t value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u16 [%0], %1; }" ::"l"(to), "h"(value),
               "r"(static_cast<uint32_t>(condition)));
}

// Of an 8 x 8 matrix of 16-bit elements, of which each lane has two neighbours.
__device__ __forceinline__ uint32_t transposed_matrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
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

  // Any output. `first` counts within the tile. The sums are multiplied by `factor`, a power of two.
  template <int kChunks>
  __device__ __forceinline__ void write(const ChunkSums (&chunks)[kChunks], int first, float factor) const {
    const float2 bias = biases();
    float rows[2][2 * kChunks];
#pragma unroll
    for (int i = 0; i < 4 * kChunks; ++i)
      rows[i % 2][i / 2] = fmaf(chunks[i / 4].at[i % 4], factor, i % 2 == 0 ? bias.x : bias.y);
    activate(rows);
    store(rows, first);
  }

  // A whole tile's, if the output `is_common`, from `chunk_at(index)`. `write` spends much of its time on finding
  // its way, so this is straight code, which only looks for the tile's end after every `kAtOnce` chunks.
  template <int kChunks, int kAtOnce, typename ChunkAt>
  __device__ __forceinline__ void write_common(const ChunkAt& chunk_at, float factor) const {
    const float2 bias = biases();
    const auto biased = [&](int index) TW_INLINE_LAMBDA {
      ChunkSums sums = chunk_at(index);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.at[i] = fmaf(sums.at[i], factor, i % 2 == 0 ? bias.x : bias.y);
      return sums;
    };
    const bool is_bf16 = output_.y.type == ValueType::kBf16;
    const auto pack = [&](float low, float high) {
      return is_bf16 ? pack_pair<ValueType::kBf16>(low, high) : pack_pair<ValueType::kF16>(low, high);
    };
    const int pair = lane_index() % 4 * 2;
    if (!output_.gated) {
      for_each_chunk<kChunks, kAtOnce>(pair, column_, [&](int index, const auto& store) TW_INLINE_LAMBDA {
        const ChunkSums sums = biased(index);
        store(0, pack(sums.at[0], sums.at[1]));
        store(1, pack(sums.at[2], sums.at[3]));
      });
      return;
    }
    const auto gated = [&](float first, float second) {
      const float gate = output_.activation.gate(first);
      return times_sigmoid(gate, gate * output_.gate_exponent) * output_.activation.up(second);
    };
    // A thread's two tokens of one column become two columns of one token.
    const int row = lane_index() / 4;
    for_each_chunk<kChunks, kAtOnce>(row, column_ - row + pair, [&](int index, const auto& store) TW_INLINE_LAMBDA {
      const ChunkSums sums = biased(index);
      store(0, transposed_matrix(pack(gated(sums.at[0], sums.at[1]), gated(sums.at[2], sums.at[3]))));
    });
  }

 private:
  // Of this thread's first or second row. One past the edge reads the last.
  [[nodiscard]] __device__ __forceinline__ int64_t bias_offset(int row) const {
    const int last = output_.columns - 1;
    const int column = output_.gated ? min_of(column_, last) + row * output_.columns : min_of(column_ + row, last);
    return tile_.expert * output_.bias.row_stride + column * output_.bias.column_stride;
  }

  [[nodiscard]] __device__ __forceinline__ float2 biases() const {
    if (output_.bias.data == nullptr) return {0, 0};
    const PendingFloat first(output_.bias, bias_offset(0));
    const PendingFloat second(output_.bias, bias_offset(1));
    return {first.get(), second.get()};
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

  // Calls `visit(index, store)` for the chunks from `token`'s on. `store(i, element)` writes to the `i`th token after
  // the thread's own in that chunk, if the tile has it.
  template <int kChunks, int kAtOnce, typename Visit>
  __device__ __forceinline__ void for_each_chunk(int token, int column, const Visit& visit) const {
    const Matrix& y = output_.y;
    const int64_t row_bytes = y.row_stride * size_of_float(y.type);
    auto* to = static_cast<uint8_t*>(y.data) + (tile_.own.first + token) * row_bytes +
               column * y.column_stride * size_of_float(y.type);
    const int left = column < output_.columns ? tile_.own.count - token : 0;
#pragma unroll
    for (int index = 0; index < kChunks; ++index, to += kChunkTokens * row_bytes) {
      if (index > 0 && index % kAtOnce == 0 && index * kChunkTokens >= tile_.own.count) return;
      visit(index, [&](int i, auto element) TW_INLINE_LAMBDA {
        store_if(index * kChunkTokens + i < left, reinterpret_cast<decltype(element)*>(to + i * row_bytes), element);
      });
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store(float (&rows)[2][kCount], int first) const {
    const ValueType type = output_.y.type;
    const auto store_as = [&](int column, const auto& value) TW_INLINE_LAMBDA {
      for_each_chunk<kCount / 2, kCount / 2>(first + lane_index() % 4 * 2, column,
                                             [&](int index, const auto& store) TW_INLINE_LAMBDA {
                                               store(0, value(2 * index));
                                               store(1, value(2 * index + 1));
                                             });
    };
    const bool in_pairs = output_.in_pairs && !output_.gated;
    if (in_pairs && type == ValueType::kF16) {
      store_as(column_, [&](int i) { return pack_pair<ValueType::kF16>(rows[0][i], rows[1][i]); });
    } else if (in_pairs) {
      store_as(column_, [&](int i) { return pack_pair<ValueType::kBf16>(rows[0][i], rows[1][i]); });
    } else {
#pragma unroll 1
      for (int column = column_; column < column_ + (output_.gated ? 1 : 2); ++column) {
        if (type == ValueType::kF32) store_as(column, [&](int i) { return bits_as<uint32_t>(rows[0][i]); });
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
