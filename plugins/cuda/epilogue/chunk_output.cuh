// Takes chunks of sums through the epilogue into y.
#pragma once

#include "common/epilogue.h"
#include "cuda/epilogue/chunk_layout.h"
#include "cuda/ptx/sync.cuh"

namespace tw::gpu {

struct Chunk {
  ChunkSums sums;
  int token;  // The first of each. A token past the last stands for no chunk.
  int row;
};

// For an epilogue that `is_direct`: one band's way into y, with no pass through shared memory.
template <FloatType kType>
class DirectOutput {
 public:
  __device__ __forceinline__ DirectOutput(const Epilogue& e, int token, int row)
      : tile_{static_cast<uint16_t*>(e.y.data) + token * e.y.row_stride + row, e.y.row_stride, e.rows - token,
              e.columns - row} {
    const int column = row + DirectCopy::coord(lane_index(), 0).column;
    if (e.bias.data == nullptr || column >= e.columns) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) bias_[i] = load_float(e.bias.data, (column + i) * e.bias.column_stride, e.bias.type);
  }

  __device__ __forceinline__ void store(const ChunkSums& sums, float factor, int token_offset) const {
    uint32_t words[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      words[i] = pack_pair<kType>(sums.at[2 * i] * factor + bias_[0], sums.at[2 * i + 1] * factor + bias_[1]);
    }
    DirectCopy::store(tile_, lane_index(), bits_as<DirectCopy::Fragment>(words), {token_offset, 0});
  }

 private:
  GlobalTile<uint16_t> tile_;
  float bias_[2] = {-0.0F, -0.0F};  // The one addend that changes no value.
};

// For any epilogue: the warp transposes two chunks through `exchange`, and each half of it finishes one.
__device__ __forceinline__ void finish_chunks(const Epilogue& e, const Chunk (&chunks)[2], float factor,
                                              float* exchange) {
  const int lane = lane_index();
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 2; ++i) ChunkCopy::store(ChunkTile{exchange + i * kChunkFloats}, lane, {chunks[i].sums});
  __syncwarp();

  const bool second = lane >= OctetCopy::kThreads;
  const ChunkTile tile{exchange + (second ? kChunkFloats : 0)};
  const Coord own = OctetCopy::coord(lane, 0);
  const int token = (second ? chunks[1].token : chunks[0].token) + own.column / 2;
  const int row = (second ? chunks[1].row : chunks[0].row) + 2 * own.row;
  if (e.gated && own.row != 0) return;  // Eight gated outputs take a whole band.
  finish_octet(e, token, e.gated ? row / 2 : row, [&](int offset) {
    auto products = bits_as<Octet>(OctetCopy::load(tile, lane, {offset / 2, 0}));
#pragma unroll
    for (float& value : products.at) value *= factor;
    return products;
  });
}

}  // namespace tw::gpu
