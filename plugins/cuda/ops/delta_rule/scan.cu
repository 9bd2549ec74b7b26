// Carries a state through a sequence's prepared chunks, on the tensor cores. A block takes 64 columns of one head.
//
// Chunks follow each other, so the time is that of one warp's instructions. Four warps therefore do nothing but
// multiply. Meanwhile two others store the last chunk's outputs, bring the next chunk in, and ask L2 for a later one.
#include "cuda/copy/transfer.cuh"
#include "cuda/ops/delta_rule/scan_state.cuh"
#include "cuda/ptx/sync.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int kPanels = kPreparedColumns / kPreparedPanelColumns;
constexpr int kPrefetchedChunks = 3;
constexpr int kRowLanes = kScanColumns / kOctet;
constexpr int kRowsAtOnce = kMoverThreads / kRowLanes;
constexpr int kOwnRows = kDeltaChunk / kRowsAtOnce;

using PanelTransfer = Transfer<RowsCopy<uint16_t, kDeltaChunk, kPreparedPanelColumns, kMoverThreads>>;

// Once it is passed, one stage has its chunk and the other its outputs.
__device__ __forceinline__ void swap_stages() { RoleBarrier{1, kChunkThreads + kMoverThreads}.sync(); }

// A thread takes the same octets of the values and of the outputs, so the one may follow the other without a barrier.
class ChunkMover {
 public:
  // Unless `regular` is FP32, values and outputs have that type and whole, aligned octets.
  __device__ __forceinline__ ChunkMover(const DeltaParams& params, int head, int first_column, int end,
                                        ValueType regular)
      : values_(params.call.value.of_batch(head)),
        y_(params.call.y.of_batch(head)),
        decays_(params.decays(head, thread() / kDeltaChunk)),
        column_(first_column + own_column()),
        columns_(min_of(kOctet, params.call.shape.value_size - column_)),
        first_column_(first_column),
        end_(end) {
    __builtin_assume(values_.type != ValueType::kF32);
    if (regular != ValueType::kF32) {
      values_.type = y_.type = regular;
      values_.vectorizable = y_.vectorizable = true;
      columns_ = kOctet;
    }
#pragma unroll
    for (int i = 0; i < kPanels; ++i) panels_[i] = params.panel(head, i, 0);
  }

  __device__ __forceinline__ void start(int first, ScanStage& stage) {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      const GlobalTile<const uint16_t, int> from{row_of(i, first), kPreparedPanelColumns, end_ - first,
                                                 kPreparedPanelColumns};
      transfers_[i].start(from, panel_of(stage, i), thread());
    }
    PanelTransfer::commit();
    decay_ = decays_[min_of(first + lane_index(), end_ - 1)];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      pending_[i] = PendingOctet(values_, min_of(first + own_row(i), end_ - 1), column_, columns_);
    prefetch(min_of(first + kPrefetchedChunks * kDeltaChunk + lane_index(), end_ - 1));
  }

  __device__ __forceinline__ void store_outputs(int first, ScanStage& stage) const {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      if (first + own_row(i) < end_) store_octet(y_, first + own_row(i), column_, columns_, octet_of(stage, i).values);
    }
  }

  __device__ __forceinline__ void finish(ScanStage& stage) const {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) transfers_[i].land(panel_of(stage, i), thread());
    stage.decays[thread() / kDeltaChunk][lane_index()] = decay_;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) octet_of(stage, i) = {pending_[i].get()};
    PanelTransfer::wait<0>();
  }

 private:
  static_assert(kMoverThreads == 2 * kDeltaChunk);

  struct alignas(16) AlignedOctet {
    Octet values;
  };

  __device__ __forceinline__ static int thread() { return thread_index() - kChunkThreads; }
  __device__ __forceinline__ static int own_row(int i) { return i * kRowsAtOnce + thread() / kRowLanes; }
  __device__ __forceinline__ static int own_column() { return thread() % kRowLanes * kOctet; }
  __device__ __forceinline__ static AlignedOctet& octet_of(ScanStage& stage, int i) {
    return *reinterpret_cast<AlignedOctet*>(&stage.tokens[own_row(i)][own_column()]);
  }
  __device__ __forceinline__ static PreparedTile::Panel panel_of(ScanStage& stage, int i) {
    return {stage.prepared + i * kDeltaChunk * kPreparedPanelColumns};
  }
  [[nodiscard]] __device__ __forceinline__ const uint16_t* row_of(int panel, int token) const {
    return panels_[panel] + int64_t{token} * kPreparedPanelColumns;
  }

  // A row of a panel is one cache line, and so are a token's values. The two warps share them out.
  __device__ __forceinline__ void prefetch(int token) const {
    const bool is_second = thread() >= kWarpThreads;
#pragma unroll
    for (int i = 0; i + 1 < kPanels; i += 2) prefetch_to_l2(is_second ? row_of(i + 1, token) : row_of(i, token));
    prefetch_to_l2(is_second ? values_.pointer(token, first_column_) : row_of(kPanels - 1, token));
    if (lane_index() % kOctet == 0) prefetch_to_l2(decays_ + token);
  }

  Matrix values_;
  Matrix y_;
  const uint16_t* panels_[kPanels];
  const float* decays_;
  int column_;
  int columns_;  // Of the thread's octet, that exist. It may be 0 or less.
  int first_column_;
  int end_;
  PanelTransfer transfers_[kPanels];
  PendingOctet pending_[kOwnRows];
  float decay_;
};

// A stage gives up the outputs of two chunks ago as it takes a new one.
__device__ __forceinline__ void move_chunks(ChunkMover mover, int tokens, int start, ScanStage* stages) {
  int done = 0;
  const auto stage = [&]() -> ScanStage& { return stages[done / kDeltaChunk % 2]; };
  const auto store_outputs = [&]() TW_INLINE_LAMBDA {
    if (done >= 2 * kDeltaChunk) mover.store_outputs(start + (done - 2 * kDeltaChunk), stage());
  };
#pragma unroll 1
  for (; done < tokens; done += kDeltaChunk) {
    mover.start(start + done, stage());
    store_outputs();
    mover.finish(stage());
    swap_stages();
  }
#pragma unroll 1
  for (int i = 0; i < 2; ++i, done += kDeltaChunk) {
    store_outputs();
    if (i == 0) swap_stages();
  }
}

__device__ __forceinline__ void carry_state(const DeltaRuleCall& call, const Sequence& sequence, int head,
                                            int first_column, ScanStage* stages) {
  ScanState state;
  const auto for_each_stored = [&](const auto& move) {
    const Matrix stored = call.states.of(sequence).of_batch(head);
    state.for_each([&](float& element, int which, int row) {
      const int column = first_column + ScanState::first_column() + which;
      if (column < call.shape.value_size && row < call.shape.key_size)
        move(element, static_cast<float*>(stored.data)[row * stored.row_stride + column * stored.column_stride]);
    });
  };
  if (!sequence.is_fresh) for_each_stored([](float& own, float in_memory) { own = in_memory; });
  swap_stages();
#pragma unroll 1
  for (int left = sequence.tokens, turn = 0; left > 0; left -= kDeltaChunk, turn ^= 1) {
    state.advance(stages[turn], call.scale);
    swap_stages();
  }
  for_each_stored([](float own, float& in_memory) { in_memory = own; });
}

// The launch has a block for each sequence or for each window, whichever are fewer.
__device__ __forceinline__ Sequence own_sequence(const DeltaParams& params) {
  const Sequences& sequences = params.call.sequences;
  if (sequences.count <= params.windows())
    return outer_index() < sequences.count ? sequences.at(outer_index()) : Sequence{};
  const Sequence last = sequences.around(outer_index() * kDeltaChunk + kDeltaChunk - 1);
  return last.first / kDeltaChunk == outer_index() ? last : Sequence{};
}

// Two blocks to an SM would leave too few registers, and the spills would double the time of a chunk.
__global__ void __launch_bounds__(kChunkThreads + kMoverThreads, 1)
    delta_scan(const __grid_constant__ DeltaParams params) {
  extern __shared__ ScanStage scan_stages[];
  const int parts = ceil_div(params.call.shape.value_size, kScanColumns);
  const int head = static_cast<int>(blockIdx.x) / parts;
  const int first_column = static_cast<int>(blockIdx.x) % parts * kScanColumns;
  const Sequence sequence = own_sequence(params);  // The first of the three kernels has waited for the indices.
  wait_for_predecessor();
  admit_successor();
  if (!params.is_chunked(sequence)) return;
  if (thread_index() < kChunkThreads) {
    carry_state(params.call, sequence, head, first_column, scan_stages);
    return;
  }
  const auto move = [&](ValueType regular) TW_INLINE_LAMBDA {
    move_chunks({params, head, first_column, sequence.first + sequence.tokens, regular}, sequence.tokens,
                sequence.first, scan_stages);
  };
  // With branches on types and edges, moving a chunk takes longer than multiplying it.
  const DeltaRuleCall& call = params.call;
  if (!call.value.vectorizable || !call.y.vectorizable || call.y.type != call.value.type ||
      first_column + kScanColumns > call.shape.value_size) {
    move(ValueType::kF32);
  } else if (call.y.type == ValueType::kF16) {
    move(ValueType::kF16);
  } else {
    move(ValueType::kBf16);
  }
}

}  // namespace

const void* delta_scan_entry() { return entry_of(delta_scan); }

}  // namespace tw::gpu
