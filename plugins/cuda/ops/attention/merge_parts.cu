// Merges the parts of the tiles that were split, in a fixed order. There is a block for each part, which finishes that
// share of its tile's outputs, so every block reads the same amount however finely its tile was split.
#include "cuda/ops/attention/partial_softmax.cuh"
#include "cuda/ops/attention/row_output.cuh"

namespace tw::gpu {
namespace {

using Part = PartialSoftmax<4>;
constexpr int kInFlight = 4;

// Four columns of a row, over every `step`th part from `first` on.
__device__ __forceinline__ Part load_parts(const Partials& list, const Piece& piece, Coord at, int first, int step) {
  Part merged;
#pragma unroll 1
  for (; first < piece.parts; first += kInFlight * step) {
    Part parts[kInFlight + 1];
    parts[kInFlight] = merged;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step >= piece.parts) continue;
      const int row = (piece.first_slot + first + i * step) * list.rows + at.row;
      const float4 sums = *reinterpret_cast<const float4*>(list.sums + row * list.size + at.column);
      parts[i] = {list.log_sums[row], 1, {sums.x, sums.y, sums.z, sums.w}};
    }
    merged = Part::merged(parts);
  }
  return merged;
}

__device__ __forceinline__ Part merged_with_lane(const Part& own, int distance) {
  Part parts[2] = {own, own};
  parts[1].largest = __shfl_xor_sync(kWholeWarp, own.largest, distance);
  parts[1].total = __shfl_xor_sync(kWholeWarp, own.total, distance);
#pragma unroll
  for (int i = 0; i < 4; ++i) parts[1].sums[i] = __shfl_xor_sync(kWholeWarp, own.sums[i], distance);
  return Part::merged(parts);
}

// A warp takes one head of the caches of one sequence at a time.
__device__ __forceinline__ void fill_keyless(const MergeParams& p) {
  const auto warps = static_cast<int>(blockDim.x / kWarpThreads);
  const AttentionCall& call = p.call;
#pragma unroll 1
  for (int index = static_cast<int>(blockIdx.x) * warps + warp_index(); index < call.sequences * call.heads;
       index += static_cast<int>(gridDim.x) * warps) {
    const int sequence = call.heads.quotient(index);
    const Piece piece{p.tiling.rows_of(call, sequence), index - sequence * call.heads};
    if (p.tiling.span(call, piece.tile).passes > 0) continue;
#pragma unroll 1
    for (int row = 0; row < piece.tile.rows; ++row) {
      RowTarget target = RowTarget::in_y(call, piece, row);
      target.sink = Variant::sink(call, call.query_head(piece.tile, row, piece.head));
      const RowOutput output(target, kNoScore, 0, lane_index() == 0);
      for (int column = lane_index(); column < call.spec.value_size; column += kWarpThreads) output.store(column, 0);
    }
  }
}

__global__ void __launch_bounds__(kMostMergeThreads) merge_parts(const __grid_constant__ MergeParams p) {
  const auto block = static_cast<int>(blockIdx.x);
  const bool is_first = block < p.lists[0].slots;
  const Partials& list = p.lists[is_first ? 0 : 1];
  // Its predecessor is attention, which writes no weights, and admitted this kernel only after its own wait. So until
  // it ends, all but its results may be touched.
  admit_successor();
  if (p.fills_keyless) fill_keyless(p);
  Piece piece;
  const bool is_lone = p.lone.blocks > 1;
  if (is_lone) piece = p.lone.piece(p.call, p.tiling, p.lone.blocks.quotient(block), p.lone.blocks.remainder(block));
  wait_for_predecessor();
  if (!is_lone) piece = list.records[is_first ? block : block - p.lists[0].slots];
  if (piece.parts == 1) return;
  const int row_quads = list.size / 4;
  const int each = ceil_div(piece.tile.rows * row_quads, piece.parts);
  const int end = min((piece.part + 1) * each, piece.tile.rows * row_quads);
  // 2^this lanes divide the parts of one quad of columns.
  const int lane_shift = min(32 - __clz((piece.parts - 1) / kInFlight), 4);
#pragma unroll 1
  for (int first = piece.part * each; first < end; first += static_cast<int>(blockDim.x) >> lane_shift) {
    const int quad = first + (thread_index() >> lane_shift);
    const int turn = thread_index() & ((1 << lane_shift) - 1);
    const Coord at{quotient(quad, row_quads), (quad - quotient(quad, row_quads) * row_quads) * 4};
    Part part = load_parts(list, piece, at, quad < end ? turn : piece.parts, 1 << lane_shift);
    for (int i = 0; i < lane_shift; ++i) part = merged_with_lane(part, 1 << i);
    if (quad >= end || turn != 0) continue;
    const RowOutput output(RowTarget::in_y(p.call, piece, at.row), part.largest, part.total, at.column == 0);
    output.store_four(at.column, part.sums, p.call.spec.value_size);
  }
}

}  // namespace

const void* merge_parts_kernel() { return reinterpret_cast<const void*>(merge_parts); }

}  // namespace tw::gpu
