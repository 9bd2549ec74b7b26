// The gated delta rule token by token, in FP32: for decoding, which only has to stream each state through once.
//
// A block keeps 32 columns of one state in registers, and a thread 8 rows of 4. With u = beta (v - alpha S^T k), the
// output is alpha S^T q + (k . q) u. So all the sums use the old state, and a token needs only one barrier.
#include "cuda/ops/delta_rule/params.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/kernel.h"

namespace tw::gpu {
namespace {

constexpr int kThreadColumns = 4;
constexpr int kColumnLanes = kStepBlockColumns / kThreadColumns;
constexpr int kMostWarps = kMaxDeltaKeySize / kStepWarpRows;
constexpr int kMostThreads = kMostWarps * kWarpThreads;

struct alignas(16) Quad {
  float at[kThreadColumns];
};

// What a token sums over the state's rows.
struct alignas(16) Sums {
  static constexpr int kByKey = 0;  // These two are for each of a thread's columns.
  static constexpr int kByQuery = kThreadColumns;
  static constexpr int kKeySquares = 2 * kThreadColumns;
  static constexpr int kQuerySquares = kKeySquares + 1;
  static constexpr int kOverlap = kKeySquares + 2;
  static constexpr int kCount = kKeySquares + 3;

  float at[kCount + 1];
};

struct PendingToken {
  PendingOctet query;
  PendingOctet key;
  PendingFloat values[kThreadColumns];
  GateReader::Pending gates;
};

template <bool kRegular>
class Stepper {
 public:
  __device__ __forceinline__ Stepper(const DeltaRuleCall& call, int key_head, int head, int first_column)
      : call_(call),
        key_head_(key_head),
        head_(head),
        row_(thread_index() / kColumnLanes * kOctet),
        column_(first_column + thread_index() % kColumnLanes * kThreadColumns),
        rows_(kRegular ? kOctet : min_of(kOctet, call.shape.key_size - row_)),
        columns_(kRegular ? kThreadColumns : call.shape.value_size - column_),
        reader_(call, head) {}

  __device__ __forceinline__ void run(const Sequence& sequence) {
    const Matrix stored = call_.states.of(sequence).of_batch(head_);
    PendingToken next = fetch(sequence.first);
    if (!sequence.is_fresh) for_each_part(stored, [](auto& own, const auto& in_memory) { own = in_memory; });
#pragma unroll 1
    for (int i = 0; i < sequence.tokens; ++i) {
      const Octet q = next.query.get();
      const Octet k = next.key.get();
      const DeltaGates gates = reader_.gates(next.gates);
      Quad values;
#pragma unroll
      for (int j = 0; j < kThreadColumns; ++j) values.at[j] = next.values[j].get();
      if (i + 1 < sequence.tokens) next = fetch(sequence.first + i + 1);
      advance(sequence.first + i, over_rows(own_sums(q, k), i % 2), k, values, gates);
    }
    for_each_part(stored, [](const auto& own, auto& in_memory) { in_memory = own; });
  }

 private:
  template <typename Move>
  __device__ __forceinline__ void for_each_part(const Matrix& stored, const Move& move) {
    float* first = static_cast<float*>(stored.data) + row_ * stored.row_stride + column_ * stored.column_stride;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if constexpr (kRegular) {
        move(state_[i], *reinterpret_cast<Quad*>(first + i * stored.row_stride));
      } else {
#pragma unroll
        for (int j = 0; j < kThreadColumns; ++j) {
          if (i < rows_ && j < columns_) move(state_[i].at[j], first[i * stored.row_stride + j * stored.column_stride]);
        }
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ PendingToken fetch(int token) const {
    const auto octet_of = [&](const Matrix& heads) {
      return PendingOctet(heads.of_batch(key_head_), token, row_, rows_);
    };
    PendingToken pending{octet_of(call_.query), octet_of(call_.key), {}, reader_.fetch(token)};
    const Matrix values = call_.value.of_batch(head_);
#pragma unroll
    for (int j = 0; j < kThreadColumns; ++j) {
      if (j < columns_) pending.values[j] = {values, token * values.row_stride + (column_ + j) * values.column_stride};
    }
    return pending;
  }

  [[nodiscard]] __device__ __forceinline__ Sums own_sums(const Octet& q, const Octet& k) const {
    Sums sums{};
    const auto add = [&](int index, float a, float b) { sums.at[index] = multiply_add(a, b, sums.at[index]); };
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
#pragma unroll
      for (int j = 0; j < kThreadColumns; ++j) {
        add(Sums::kByKey + j, k.at[i], state_[i].at[j]);
        add(Sums::kByQuery + j, q.at[i], state_[i].at[j]);
      }
      add(Sums::kKeySquares, k.at[i], k.at[i]);
      add(Sums::kQuerySquares, q.at[i], q.at[i]);
      add(Sums::kOverlap, k.at[i], q.at[i]);
    }
    return sums;
  }

  // Tokens take turns with two buffers, so one barrier also keeps the next token from overwriting this one's.
  __device__ __forceinline__ static Sums over_rows(Sums sums, int turn) {
    __shared__ Sums warps[2][kMostWarps][kColumnLanes];
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
#pragma unroll
      for (int distance = kColumnLanes; distance < kWarpThreads; distance *= 2)
        sums.at[i] += __shfl_xor_sync(kWholeWarp, sums.at[i], distance);
    }
    if (lane_index() < kColumnLanes) warps[turn][thread_index() / kWarpThreads][lane_index()] = sums;
    __syncthreads();
    Sums total{};
#pragma unroll 2
    for (int warp = 0; warp * kWarpThreads < static_cast<int>(blockDim.x); ++warp) {
      const Sums part = warps[turn][warp][lane_index() % kColumnLanes];
#pragma unroll
      for (int i = 0; i < Sums::kCount; ++i) total.at[i] += part.at[i];
    }
    return total;
  }

  __device__ __forceinline__ void advance(int token, const Sums& sums, const Octet& k, const Quad& values,
                                          DeltaGates gates) {
    const float key_factor = unit_factor(sums.at[Sums::kKeySquares]);
    const float output_factor = call_.scale * unit_factor(sums.at[Sums::kQuerySquares]);
    Quad outputs;
#pragma unroll
    for (int j = 0; j < kThreadColumns; ++j) {
      const float error = multiply_add(-gates.alpha * key_factor, sums.at[Sums::kByKey + j], values.at[j]);
      const float update = gates.beta * key_factor * error;
      const float output = multiply_add(sums.at[Sums::kOverlap], update, gates.alpha * sums.at[Sums::kByQuery + j]);
      outputs.at[j] = output * output_factor;
#pragma unroll
      for (int i = 0; i < kOctet; ++i) state_[i].at[j] = multiply_add(k.at[i], update, gates.alpha * state_[i].at[j]);
    }
    if (row_ != 0) return;
    const Matrix y = call_.y.of_batch(head_);
#pragma unroll
    for (int j = 0; j < kThreadColumns; ++j) {
      if (j < columns_)
        store_float(y.data, token * y.row_stride + (column_ + j) * y.column_stride, y.type, outputs.at[j]);
    }
  }

  const DeltaRuleCall& call_;
  int key_head_;
  int head_;
  int row_;
  int column_;
  int rows_;  // That exist, as for the columns. Either may be 0 or less.
  int columns_;
  GateReader reader_;
  Quad state_[kOctet] = {};
};

template <bool kRegular>
__device__ __forceinline__ void take_steps(const DeltaParams& params, const DeltaRuleCall& call) {
  const auto block = static_cast<int>(blockIdx.x);
  const int head = params.step_parts.quotient(block);
  wait_for_predecessor();
  admit_successor();
  if (outer_index() >= call.sequences.count) return;
  Stepper<kRegular> stepper(call, params.group.quotient(head), head,
                            params.step_parts.remainder(block) * kStepBlockColumns);
  const Sequence sequence = call.sequences.at(outer_index());
  if (sequence.tokens > 0 && !params.is_chunked(sequence)) stepper.run(sequence);
  if (sequence.is_skipped && block == 0 && thread_index() == 0) call.sequences.skipped.increment();
}

__global__ void __launch_bounds__(kMostThreads) delta_steps(const __grid_constant__ DeltaParams params) {
  take_steps<false>(params, params.call);
}

// One decode is all latency, of which the branches on types and strides would be the larger part.
template <ValueType kType>
__global__ void __launch_bounds__(kMostThreads, 2) regular_delta_steps(const __grid_constant__ DeltaParams params) {
  DeltaRuleCall call = params.call;
  call.query.type = call.key.type = call.value.type = kType;
  call.query.vectorizable = call.key.vectorizable = true;
  call.value.column_stride = call.y.column_stride = call.states.first.column_stride = 1;
  take_steps<true>(params, call);
}

}  // namespace

const void* delta_steps_entry() { return entry_of(delta_steps); }

const void* regular_delta_steps_entry(ValueType type) {
  return entry_of(type == ValueType::kF16 ? regular_delta_steps<ValueType::kF16>
                                          : regular_delta_steps<ValueType::kBf16>);
}

}  // namespace tw::gpu
