// The general output path of both GEMM kernels. A warp passes its sums through shared memory, so that each thread gets
// eight neighbouring outputs, and runs the whole epilogue on them.
#pragma once

#include "common/ops/finish_columns.h"
#include "cuda/gemm/shared/chunk_layout.h"
#include "cuda/mma/matrix_copy.cuh"
#include "cuda/ptx/warp.cuh"

namespace tw::gpu {

// A band's chunks in shared memory, one after another along the tokens. Each is the sum of `parts` tiles in a row.
struct StoredChunks {
  float* first;
  int count;
  int parts;
  int token;  // The first of each.
  int row;

  // Adds the parts in a fixed order.
  template <typename Copy>
  [[nodiscard]] __device__ __forceinline__ typename Copy::Fragment load(int chunk, int thread,
                                                                        Coord origin = {}) const {
    float* tiles = first + chunk * parts * kChunkFloats;
    typename Copy::Fragment total = Copy::load(ChunkTile{tiles}, thread, origin);
#pragma unroll 1
    for (int part = 1; part < parts; ++part) {
      const typename Copy::Fragment more = Copy::load(ChunkTile{tiles + part * kChunkFloats}, thread, origin);
#pragma unroll
      for (int value = 0; value < Copy::kValues; ++value) {
#pragma unroll
        for (int i = 0; i < Copy::Atom::kElements; ++i) total.at[value].at[i] += more.at[value].at[i];
      }
    }
    return total;
  }
};

// An epilogue that adds a bias per column at most, on sums as the accumulators hold them: a thread's two weight rows
// are neighbours, or 8 apart. y has the type that was multiplied or, after an 8-bit one, either 16-bit type.
template <ComputeType kType, bool kApart = false>
class PlainEpilogue {
 public:
  __device__ __forceinline__ PlainEpilogue(const Epilogue& e, int row, float factor)
      : factor_(factor), bf16_(e.y.type == ValueType::kBf16) {
    if (e.bias.data == nullptr) return;
    const Matrix bias = e.bias.of_batch(batch_index());
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = row + (kApart ? lane_index() / 4 + 8 * i : lane_index() / 4 * 2 + i);
      bias_[i] = load_float(bias.data, min_of(column, e.columns - 1) * bias.column_stride, bias.type);
    }
  }

  // Two chunks, in the MMA's order.
  template <typename Tile>
  __device__ __forceinline__ void store_apart(const float* sums, const Tile& tile, Coord origin) const {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = pack(sums[2 * i] + bias_[i % 2], sums[2 * i + 1] + bias_[i % 2]);
    MatrixCopy<FragmentWideB>::store_transposed(tile, origin, words);
  }

  template <typename Tile>
  __device__ __forceinline__ void store(const ChunkSums& sums, const Tile& tile, Coord origin) const {
    uint32_t words[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      words[i] = pack(sums.at[2 * i] * factor_ + bias_[0], sums.at[2 * i + 1] * factor_ + bias_[1]);
    }
    RoundedCopy::store(tile, lane_index(), bits_as<RoundedCopy::Fragment>(words), origin);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t pack(float low, float high) const {
    const bool bf16 = is_quantized(kType) ? bf16_ : kType == ComputeType::kBf16;
    return bf16 ? pack_pair<ValueType::kBf16>(low, high) : pack_pair<ValueType::kF16>(low, high);
  }

  float factor_;
  bool bf16_;
  float bias_[2] = {};
};

// A 16-bit y, from a token and a weight row on.
__device__ __forceinline__ GlobalTile<uint16_t> output_window(const Epilogue& e, int token, int row) {
  return {static_cast<uint16_t*>(e.y.of_batch(batch_index()).data) + token * e.y.row_stride + row, e.y.row_stride,
          e.rows - token, e.columns - row};
}

// A plain epilogue, by a whole warp.
template <ComputeType kType>
__device__ __forceinline__ void store_chunks(const Epilogue& e, const StoredChunks& chunks, float factor) {
  const PlainEpilogue<kType> epilogue(e, chunks.row, factor);
  const GlobalTile<uint16_t> window = output_window(e, chunks.token, chunks.row);
#pragma unroll 1
  for (int i = 0; i < chunks.count; ++i) {
    epilogue.store(chunks.load<ChunkCopy>(i, lane_index()).at[0], window, {i * kChunkTokens, 0});
  }
}

// Any epilogue, by a whole warp.
__device__ __forceinline__ void finish_chunks(const Epilogue& e, const StoredChunks& chunks, float factor) {
  const int lane = lane_index();
  const OctetShare own = octet_share(lane, e.gated);
  const RowRange tokens{chunks.token + own.first_token, chunks.token + chunks.count * kChunkTokens, own.token_step};
  const auto products = [&](int token, int skipped) {
    const int chunk = quotient(token - chunks.token, kChunkTokens);
    auto sums = bits_as<Octet>(chunks.load<OctetCopy>(chunk, lane, {(own.row + skipped) / 2, 0}));
#pragma unroll
    for (float& value : sums.at) value *= factor;
    return sums;
  };
  finish_columns(e.of_batch(batch_index()), tokens, e.gated ? chunks.row / 2 : chunks.row + own.row, products,
                 Dice<false>(e));
}

// A warp asks L2 for the bias of its band, and for the residual of `tokens` tokens: one sector each.
__device__ __forceinline__ void prefetch_addends(const Epilogue& e, int token, int tokens, int row) {
  const auto prefetch = [](const Matrix& matrix, int64_t index) {
    prefetch_to_l2(static_cast<const uint8_t*>(matrix.of_batch(batch_index()).data) +
                   index * size_of_float(matrix.type));
  };
  const int column = e.gated ? row / 2 : row;
  if (column >= e.columns) return;
  if (e.bias.data != nullptr && e.head_size == 1) prefetch(e.bias, column * e.bias.column_stride);
  if (!e.residual.vectorizable) return;
#pragma unroll 1
  for (int i = token + lane_index(); i < min_of(token + tokens, e.rows); i += kWarpThreads) {
    prefetch(e.residual, i * e.residual.row_stride + column);
  }
}

}  // namespace tw::gpu
