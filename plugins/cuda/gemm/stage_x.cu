#include "cuda/gemm/stage_x.h"

#include "cuda/ptx/sync.cuh"

namespace tw::gpu {
namespace {

using MapCopy = TiledCopy<VectorAtom<int32_t, 4>, Layout<1, StagedCopy::kThreads>, Layout<1, 2>>;
static_assert(MapCopy::kColumns == StagedCopy::kColumns);

__device__ Octet gather(const StageParams& p, int64_t row, int thread, Coord origin) {
  const GlobalTile<const int32_t> map{p.column_map, 0, 1, p.weight.packed_k};
  const MapCopy::Fragment columns = MapCopy::load(map, thread, origin);
  Octet values;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const int column = columns.at[i / 4].at[i % 4];
    values.at[i] =
        column < 0 ? 0.0F : load_float(p.x.data, row * p.x.row_stride + column * p.x.column_stride, p.x.type);
  }
  return values;
}

__global__ void __launch_bounds__(StagedCopy::kThreads) stage_x(const __grid_constant__ StageParams p) {
  wait_for_predecessor();
  admit_successor();
  const auto thread = static_cast<int>(threadIdx.x);
  const Coord origin{0, static_cast<int>(blockIdx.y) * StagedCopy::kColumns};
  const int64_t row = p.first_row + blockIdx.x;
  const int column = StagedCopy::coord(thread, 0, origin).column - p.weight.lead;
  Octet values{};
  if (p.weight.gathered) {
    values = gather(p, row, thread, origin);
  } else if (column >= 0 && column < p.weight.k) {
    values = load_octet(p.x, row, column, min_of(kOctet, p.weight.k - column));
  }
  const Words4 words = pack_octet(values, p.type);
  const GlobalTile<uint16_t> staged{p.staged + int64_t{blockIdx.x} * p.weight.packed_k, 0, 1, p.weight.packed_k};
  StagedCopy::store(staged, thread, bits_as<StagedCopy::Fragment>(words), origin);
}

}  // namespace

const void* stage_x_kernel() { return reinterpret_cast<const void*>(stage_x); }

}  // namespace tw::gpu
