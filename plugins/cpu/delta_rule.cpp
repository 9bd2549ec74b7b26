// The gated delta rule, token by token. A state's columns do not depend on each other, so a task takes some columns of
// one head of one sequence.
#include "common/ops/delta_rule.h"

#include "cpu/planners.h"

namespace tw::cpu {
namespace {

constexpr int kTaskColumns = 32;

using Row = float[kTaskColumns];

float element(const Matrix& matrix, int row, int column) {
  return load_float(matrix.data, row * matrix.row_stride + column * matrix.column_stride, matrix.type);
}

void set_element(const Matrix& matrix, int row, int column, float value) {
  store_float(matrix.data, row * matrix.row_stride + column * matrix.column_stride, matrix.type, value);
}

void read_unit_vector(const Matrix& matrix, int token, int size, float* vector) {
  float squares = 0;
  for (int i = 0; i < size; ++i) {
    vector[i] = element(matrix, token, i);
    squares += vector[i] * vector[i];
  }
  const float factor = unit_factor(squares);
  for (int i = 0; i < size; ++i) vector[i] *= factor;
}

// `values` come in, and the outputs go out in their place.
void take_token(Row* state, int size, const float* q, const float* k, DeltaGates gates, Row& values) {
  Row update = {};
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < kTaskColumns; ++j) update[j] += k[i] * state[i][j];
  }
  for (int j = 0; j < kTaskColumns; ++j) update[j] = gates.beta * (values[j] - gates.alpha * update[j]);
  Row outputs = {};
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < kTaskColumns; ++j) {
      state[i][j] = gates.alpha * state[i][j] + k[i] * update[j];
      outputs[j] += q[i] * state[i][j];
    }
  }
  std::copy_n(outputs, kTaskColumns, values);
}

void run_columns(const DeltaRuleCall& call, const Sequence& sequence, int head, int first) {
  const int size = call.shape.key_size;
  const int count = min_of(kTaskColumns, call.shape.value_size - first);
  const int key_head = head / call.shape.group();
  const Matrix stored = call.states.of(sequence).of_batch(head);
  const GateReader reader(call, head);
  Row state[kMaxDeltaKeySize];
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < kTaskColumns; ++j)
      state[i][j] = j < count && !sequence.is_fresh ? element(stored, i, first + j) : 0;
  }
  for (int token = sequence.first; token < sequence.first + sequence.tokens; ++token) {
    float q[kMaxDeltaKeySize];
    float k[kMaxDeltaKeySize];
    read_unit_vector(call.query.of_batch(key_head), token, size, q);
    read_unit_vector(call.key.of_batch(key_head), token, size, k);
    Row values = {};
    for (int j = 0; j < count; ++j) values[j] = element(call.value.of_batch(head), token, first + j);
    take_token(state, size, q, k, reader.gates(reader.fetch(token)), values);
    for (int j = 0; j < count; ++j) set_element(call.y.of_batch(head), token, first + j, call.scale * values[j]);
  }
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < count; ++j) set_element(stored, i, first + j, state[i][j]);
  }
}

void run_delta_rule(const DeltaRuleCall& call, ThreadPool& pool) {
  const int parts = ceil_div(call.shape.value_size, kTaskColumns);
  const int64_t per_sequence = int64_t{call.shape.heads} * parts;
  pool.for_each(call.sequences.count * per_sequence, [&](int64_t task) {
    const Sequence sequence = call.sequences.at(static_cast<int>(task / per_sequence));
    const auto own = static_cast<int>(task % per_sequence);
    if (sequence.is_skipped && own == 0) call.sequences.skipped.increment();
    if (sequence.tokens > 0) run_columns(call, sequence, own / parts, own % parts * kTaskColumns);
  });
}

}  // namespace

std::unique_ptr<PlanOf<DeltaRuleCall>> make_plan(const DeltaRuleSpec& /*spec*/, ThreadPool& pool) {
  return plan_function("delta_rule", run_delta_rule, pool);
}

}  // namespace tw::cpu
