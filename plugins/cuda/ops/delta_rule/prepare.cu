// Prepares chunks for the scan: unit keys and queries, the two triangles of chunk.cuh, and the decays. A block takes
// one key head of the chunks that start in one window. All it writes is near 1 or below, so FP16 suits any input.
#include "cuda/ops/delta_rule/chunk.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int kWarps = kChunkThreads / kWarpThreads;
constexpr int kRowLanes = kChunkKeySize / kOctet;
constexpr int kRowsAtOnce = kChunkThreads / kRowLanes;

struct Chunk {
  int first;
  int tokens;
};

struct Shared {
  alignas(1024) uint16_t vectors[kDeltaChunk * kSolveColumn];
  // K K^T and Q K^T. The padding spreads a column over the banks.
  alignas(16) float products[2][kDeltaChunk][kDeltaChunk + 8];
};

// Sixteen lanes take a token's key or query. Tokens past the chunk's end become zeros.
class UnitVectors {
 public:
  __device__ __forceinline__ UnitVectors(const Matrix& given, int size, Chunk chunk) : chunk_(chunk) {
    __builtin_assume(given.type != ValueType::kF32);
#pragma unroll
    for (int i = 0; i < kDeltaChunk / kRowsAtOnce; ++i) {
      if (row(i) < chunk.tokens && column() < size)
        pending_[i] = PendingOctet(given, chunk.first + row(i), column(), min_of(kOctet, size - column()));
    }
  }

  __device__ __forceinline__ void store(const DeltaParams& params, int head, PreparedTile tile,
                                        int first_column) const {
    const int own = first_column + column();
    uint16_t* prepared = params.panel(head, own / kPreparedPanelColumns, chunk_.first) + own % kPreparedPanelColumns;
#pragma unroll
    for (int i = 0; i < kDeltaChunk / kRowsAtOnce; ++i) {
      Octet v = pending_[i].get();
      float squares = 0;
#pragma unroll
      for (const float value : v.at) squares = multiply_add(value, value, squares);
      const float factor = unit_factor(warp_sum<kRowLanes>(squares));
#pragma unroll
      for (float& value : v.at) value *= factor;
      const Words4 words = pack_octet<ValueType::kF16>(v);
      store_words(tile.address({row(i), own}), words);
      if (row(i) < chunk_.tokens) store_words(prepared + row(i) * kPreparedPanelColumns, words);
    }
  }

 private:
  __device__ __forceinline__ static int row(int i) { return i * kRowsAtOnce + thread_index() / kRowLanes; }
  __device__ __forceinline__ static int column() { return thread_index() % kRowLanes * kOctet; }

  Chunk chunk_;
  PendingOctet pending_[kDeltaChunk / kRowsAtOnce];
};

// Each warp makes 16 rows of one product.
__device__ __forceinline__ void multiply_by_keys(PreparedTile tile, Shared& shared) {
  static_assert(kWarps == 2 * kTokenSteps);
  const int which = warp_index() / kTokenSteps;
  const int first_row = warp_index() % kTokenSteps * kMmaSide;
  Square sums[kTokenSteps] = {};
#pragma unroll
  for (int step = 0; step < kKeySteps; ++step) {
    uint32_t a[4];
    MatrixCopy<FragmentA>::load(tile, {first_row, which * kQueryColumn + step * kMmaSide}, a);
#pragma unroll
    for (int i = 0; i < kTokenSteps; ++i) sums[i].add_by_rows(a, tile, {i * kMmaSide, kKeyColumn + step * kMmaSide});
  }
#pragma unroll
  for (int i = 0; i < kTokenSteps; ++i) {
    sums[i].for_each([&](float sum, int row, int column) {
      shared.products[which][first_row + lane_index() / 4 + 8 * row][i * kMmaSide + column] = sum;
    });
  }
}

// By a warp, whose lanes each have a token's gates. A lane makes that token's column of both triangles, by forward
// substitution. Decays are products of the alphas: differences of summed logarithms would cancel.
__device__ __forceinline__ void write_triangles(const DeltaParams& params, const Shared& shared, int head, Chunk chunk,
                                                DeltaGates own) {
  const int lane = lane_index();
  uint16_t* prepared = params.panel(head, kKeyHeadPanels, chunk.first) + lane;
  float solved[kDeltaChunk];
  float since_own = 0;
  float through_own = 1;
#pragma unroll
  for (int i = 0; i < kDeltaChunk; ++i) {
    const float alpha = __shfl_sync(kWholeWarp, own.alpha, i);
    since_own = i == lane ? 1 : since_own * alpha;
    through_own *= i <= lane ? alpha : 1;
    float rest = i == lane ? 1 : 0;
#pragma unroll
    for (int j = 0; j < i; ++j) rest = multiply_add(-shared.products[0][i][j], solved[j], rest);
    solved[i] = rest * __shfl_sync(kWholeWarp, own.beta, i);
    if (i >= chunk.tokens) continue;
    prepared[i * kPreparedPanelColumns] = to_f16(solved[i] * since_own);
    prepared[i * kPreparedPanelColumns + kDeltaChunk] = to_f16(shared.products[1][i][lane] * since_own);
  }
  if (lane >= chunk.tokens) return;
  params.decays(head, 0)[chunk.first + lane] = through_own;
  params.decays(head, 1)[chunk.first + lane] = since_own;
}

__device__ __forceinline__ void prepare(const DeltaParams& params, Shared& shared, int key_head, Chunk chunk) {
  const DeltaRuleCall& call = params.call;
  const int first_head = key_head * call.shape.group();
  const PreparedTile tile{shared.vectors};
  const UnitVectors keys(call.key.of_batch(key_head), call.shape.key_size, chunk);
  const UnitVectors queries(call.query.of_batch(key_head), call.shape.key_size, chunk);
  keys.store(params, first_head, tile, kKeyColumn);
  queries.store(params, first_head, tile, kQueryColumn);
  __syncthreads();
  multiply_by_keys(tile, shared);
  __syncthreads();
#pragma unroll 1
  for (int head = first_head + warp_index(); head < first_head + call.shape.group(); head += kWarps) {
    const GateReader reader(call, head);
    const bool exists = lane_index() < chunk.tokens;
    write_triangles(params, shared, head, chunk,
                    exists ? reader.gates(reader.fetch(chunk.first + lane_index())) : DeltaGates{});
  }
}

// It follows the kernel that goes token by token, which has waited for whatever made the inputs. So it may read the
// indices at once, and a batch without chunks loses little time here.
__global__ void __launch_bounds__(kChunkThreads, 3) delta_prepare(const __grid_constant__ DeltaParams params) {
  __shared__ Shared shared;
  admit_successor();
  const int first = outer_index() * kDeltaChunk;
  const Sequence sequence = params.call.sequences.around(first + lane_index());
  const int place = first + lane_index() - sequence.first;
  const bool starts = params.is_chunked(sequence) && place >= 0 && place < sequence.tokens && place % kDeltaChunk == 0;
  wait_for_predecessor();
  for (uint32_t lanes = lanes_where(starts); lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(static_cast<int>(lanes)) - 1;
    const int tokens = __shfl_sync(kWholeWarp, min_of(sequence.tokens - place, kDeltaChunk), lane);
    prepare(params, shared, static_cast<int>(blockIdx.x), {first + lane, tokens});
  }
}

}  // namespace

const void* delta_prepare_entry() { return entry_of(delta_prepare); }

}  // namespace tw::gpu
