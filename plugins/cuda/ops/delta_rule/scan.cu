// Carries a state through a sequence's prepared chunks, on the tensor cores. A block takes 64 columns of one head.
// While it works on one chunk, the next is on its way to shared memory and a later one to L2.
#include "cuda/copy/transfer.cuh"
#include "cuda/ops/delta_rule/scan_state.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int kPanels = kPreparedColumns / kPreparedPanelColumns;
constexpr int kPrefetchedChunks = 3;
constexpr int kThreadValues = kTokenSteps * 8;

using PanelTransfer = Transfer<RowsCopy<uint16_t, kDeltaChunk, kPreparedPanelColumns, kChunkThreads>>;

// A thread's two columns of a head's values, outputs or state. Past the edge, the last column stands in for reading.
struct OwnColumns {
  __device__ __forceinline__ OwnColumns(const Matrix& matrix, int first, int count) : row_stride(matrix.row_stride) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = first + thread_index() / kWarpThreads * kMmaSide + lane_index() / 4 + 8 * i;
      exists[i] = column < count;
      top[i] = static_cast<uint8_t*>(matrix.data) +
               min_of(column, count - 1) * matrix.column_stride * size_of_float(matrix.type);
    }
  }

  template <typename T>
  [[nodiscard]] __device__ __forceinline__ T& at(int row, int which) const {
    return reinterpret_cast<T*>(top[which])[row * row_stride];
  }

  int64_t row_stride;
  uint8_t* top[2];
  bool exists[2];
};

// Brings one chunk after another into a stage, and its values into registers.
class ChunkLoader {
 public:
  __device__ __forceinline__ ChunkLoader(const DeltaParams& params, int head, int first_column, int end)
      : values_(params.call.value.of_batch(head), first_column, params.call.shape.value_size),
        decays_(params.decays(head, thread_index() / kDeltaChunk % 2)),
        end_(end) {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) panels_[i] = params.panel(head, i, 0);
  }

  __device__ __forceinline__ void start(int first, ScanStage& stage) {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      const GlobalTile<const uint16_t, int> from{row_of(i, first), kPreparedPanelColumns, end_ - first,
                                                 kPreparedPanelColumns};
      transfers_[i].start(from, panel_of(stage, i), thread_index());
    }
    PanelTransfer::commit();
    decay_ = decays_[min_of(first + lane_index(), end_ - 1)];
    int next = 0;
    TokenSquares().for_each([&](float /*value*/, int which, int token) {
      value_bits_[next++] = values_.at<uint16_t>(min_of(first + token, end_ - 1), which);
    });
    prefetch(min_of(first + kPrefetchedChunks * kDeltaChunk + lane_index(), end_ - 1));
  }

  // A barrier must follow before the stage is read.
  __device__ __forceinline__ TokenSquares finish(ScanStage& stage, ValueType type) const {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) transfers_[i].land(panel_of(stage, i), thread_index());
    if (thread_index() < 2 * kDeltaChunk) stage.decays[thread_index() / kDeltaChunk][lane_index()] = decay_;
    TokenSquares values;
    int next = 0;
    values.for_each(
        [&](float& value, int /*which*/, int /*token*/) { value = from_16_bits(value_bits_[next++], type); });
    PanelTransfer::wait<0>();
    return values;
  }

 private:
  __device__ __forceinline__ static PreparedTile::Panel panel_of(ScanStage& stage, int i) {
    return {stage.prepared + i * kDeltaChunk * kPreparedPanelColumns};
  }
  [[nodiscard]] __device__ __forceinline__ const uint16_t* row_of(int panel, int token) const {
    return panels_[panel] + int64_t{token} * kPreparedPanelColumns;
  }

  // A row of a panel is one cache line. The warps share the panels out.
  __device__ __forceinline__ void prefetch(int token) const {
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      if (thread_index() / kWarpThreads == i % (kChunkThreads / kWarpThreads)) prefetch_to_l2(row_of(i, token));
    }
    prefetch_to_l2(&values_.at<uint16_t>(token, 0));
    prefetch_to_l2(decays_ + token);
  }

  OwnColumns values_;
  const uint16_t* panels_[kPanels];
  const float* decays_;
  int end_;
  PanelTransfer transfers_[kPanels];
  uint32_t value_bits_[kThreadValues];
  float decay_;
};

__device__ __forceinline__ void store_outputs(TokenSquares outputs, const OwnColumns& y, ValueType type, int first,
                                              int end) {
  const auto store = [&](const auto& convert) {
    outputs.for_each([&](float output, int which, int token) {
      if (y.exists[which] && first + token < end)
        y.at<decltype(convert(output))>(first + token, which) = convert(output);
    });
  };
  if (type == ValueType::kBf16) {
    store([](float output) { return to_bf16(output); });
  } else if (type == ValueType::kF16) {
    store([](float output) { return to_f16(output); });
  } else {
    store([](float output) { return output; });
  }
}

__device__ __forceinline__ void scan(const DeltaParams& params, const Sequence& sequence, int head, int first_column) {
  __shared__ ScanStage stages[2];
  const DeltaRuleCall& call = params.call;
  const int end = sequence.first + sequence.tokens;
  ChunkLoader loader(params, head, first_column, end);
  loader.start(sequence.first, stages[0]);
  const auto own_columns = [&](const Matrix& heads) {
    return OwnColumns(heads.of_batch(head), first_column, call.shape.value_size);
  };
  ScanState state;
  if (!sequence.is_fresh) {
    const OwnColumns stored = own_columns(call.states.of(sequence));
    state.for_each([&](float& element, int which, int row) {
      if (stored.exists[which] && row < call.shape.key_size) element = stored.at<float>(row, which);
    });
  }
  const OwnColumns y = own_columns(call.y);
#pragma unroll 1
  for (int first = sequence.first, turn = 0; first < end; first += kDeltaChunk, turn ^= 1) {
    const TokenSquares values = loader.finish(stages[turn], call.value.type);
    __syncthreads();  // Every warp has also left the other stage.
    if (first + kDeltaChunk < end) loader.start(first + kDeltaChunk, stages[turn ^ 1]);
    store_outputs(state.advance(stages[turn], values, call.scale), y, call.y.type, first, end);
  }
  const OwnColumns stored = own_columns(call.states.of(sequence));
  state.for_each([&](float element, int which, int row) {
    if (stored.exists[which] && row < call.shape.key_size) stored.at<float>(row, which) = element;
  });
}

// The launch has a block for each sequence or for each window, whichever are fewer.
__device__ __forceinline__ Sequence own_sequence(const DeltaParams& params) {
  const Sequences& sequences = params.call.sequences;
  if (sequences.count <= params.windows())
    return outer_index() < sequences.count ? sequences.at(outer_index()) : Sequence{};
  const Sequence last = sequences.around(outer_index() * kDeltaChunk + kDeltaChunk - 1);
  return last.first / kDeltaChunk == outer_index() ? last : Sequence{};
}

__global__ void __launch_bounds__(kChunkThreads, 2) delta_scan(const __grid_constant__ DeltaParams params) {
  const int parts = ceil_div(params.call.shape.value_size, kScanColumns);
  const auto block = static_cast<int>(blockIdx.x);
  const Sequence sequence = own_sequence(params);  // The first of the three kernels has waited for the indices.
  wait_for_predecessor();
  admit_successor();
  if (params.is_chunked(sequence)) scan(params, sequence, block / parts, block % parts * kScanColumns);
}

}  // namespace

const void* delta_scan_entry() { return entry_of(delta_scan); }

}  // namespace tw::gpu
