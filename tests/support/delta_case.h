// A problem of the gated delta rule on random data, and its FP64 reference.
#pragma once

#include "support/guarded_plan.h"
#include "support/sequence_batch.h"

namespace test {

struct DeltaCase {
  SequenceCases sequences;
  int64_t key_heads = 1;
  int64_t heads = 2;
  int64_t key_size = 128;
  int64_t value_size = 64;
  Type type = Type::kBf16;
  Type y_type = Type::kF32;
  tw_delta_rule_attrs attrs{};
  bool finished_gates = false;
  bool odd = false;      // With any strides.
  double magnitude = 1;  // Of the values and states: a power of two.
};

struct Delta {
  static constexpr int64_t kPool = 7;

  explicit Delta(const DeltaCase& given);

  // After changing the operands' values. It poisons y, and the states of fresh sequences.
  void upload();
  // After a run. The states go on.
  void check();
  void run_and_check() {
    plan.run(tensors);
    check();
  }

  DeltaCase problem;
  SequenceBatch batch;
  Operand query;
  Operand key;
  Operand value;
  Operand a;
  Operand b;
  Operand a_log;
  Operand dt_bias;
  Operand y;
  Operand states;  // The heads of all slots, in turn.
  tilewright::Tensor pool;
  tw_delta_rule_tensors tensors;
  GuardedPlan<tw_delta_rule_tensors> plan;

 private:
  void take_token(int64_t token, int64_t head, double* state, Dense& outputs) const;
};

}  // namespace test
