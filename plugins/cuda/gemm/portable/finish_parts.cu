// Ends a portable product whose blocks divided K: adds up their sums in a fixed order, and runs the epilogue.
// Counting arrivals in the first kernel would spare this launch, but a workspace does not start as zeros.
#include "cuda/gemm/portable/params.h"
#include "cuda/gemm/portable/tile.h"
#include "cuda/gemm/shared/chunk_output.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

__global__ void __launch_bounds__(kFinishWarps* kWarpThreads) finish_parts(const __grid_constant__ PortableParams p) {
  __shared__ __align__(ChunkTile::kBytes) float totals[kFinishWarps][kChunkFloats];
  const PartialSums& partials = p.partials;
  const int warp = warp_index();
  const int band = static_cast<int>(blockIdx.x) * kFinishWarps + warp;
  const auto chunk = static_cast<int>(blockIdx.y);
  const StoredChunks own{totals[warp], 1, 1, p.x.first + chunk * kChunkTokens, p.dense.first + band * kBandRows};
  wait_for_predecessor();
  admit_successor();
  if (band >= partials.bands) return;
  prefetch_addends(p.epilogue, own.token, kChunkTokens, own.row);
  ChunkSums parts[kMostParts] = {};
#pragma unroll
  for (int part = 0; part < kMostParts; ++part) {
    if (part < partials.parts) parts[part] = ChunkCopy::load(partials.tile(band, chunk, part), lane_index()).at[0];
  }
#pragma unroll
  for (int i = 4; i < 4 * kMostParts; ++i) parts[0].at[i % 4] += parts[i / 4].at[i % 4];
  ChunkCopy::store(ChunkTile{own.first}, lane_index(), {parts[0]});
  __syncwarp();
  finish_chunks(p.epilogue, own, p.decode.inverse_range_factor);
}

}  // namespace

const void* finish_parts_kernel() { return entry_of(finish_parts); }

}  // namespace tw::gpu
