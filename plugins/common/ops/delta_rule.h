// The gated delta rule: its call, and the arithmetic that every plugin shares.
#pragma once

#include <cmath>

#include "common/ops/activations.h"
#include "common/ops/sequences.h"
#include "common/util/pending_octet.h"

namespace tw {

inline constexpr int kMaxDeltaKeySize = 256;

struct DeltaShape {
  int32_t key_heads = 0;
  int32_t heads = 0;
  int32_t key_size = 0;
  int32_t value_size = 0;

  bool operator==(const DeltaShape&) const = default;
  // The value heads that share a key head.
  [[nodiscard]] TW_HOST_DEVICE int group() const { return heads / key_heads; }
};

struct DeltaRuleSpec {
  DeltaShape shape;
  int32_t max_tokens = 0;
  ValueType type = ValueType::kF32;
  bool batch_invariant = false;
};

// What a query or key is multiplied by, from the sum of its squares.
TW_HOST_DEVICE float unit_factor(float squares) {
  constexpr float kEpsilon = 1e-6F;
#ifdef __CUDA_ARCH__
  return rsqrtf(squares + kEpsilon);
#else
  return 1 / std::sqrt(squares + kEpsilon);
#endif
}

struct DeltaGates {
  float alpha = 1;
  float beta = 0;
};

// Of at least one token and one sequence. Queries, keys, values, y and a slot's state have a matrix for each head.
struct DeltaRuleCall {
  DeltaShape shape;
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix y;
  Matrix a;
  Matrix b;
  Matrix a_log;  // These two are one row, if they have data.
  Matrix dt_bias;
  StatePool states;
  Sequences sequences;
  float scale = 1;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool overlap = false;
};

// Makes one head's gates. Loads are started apart from their use, so that a GPU waits once for all.
class GateReader {
 public:
  struct Pending {
    PendingFloat a;
    PendingFloat b;
  };

  TW_HOST_DEVICE GateReader(const DeltaRuleCall& call, int head) : call_(call), head_(head) {
    if (call.a_log.data != nullptr) a_log_ = element(call.a_log, 0);
    if (call.dt_bias.data != nullptr) dt_bias_ = element(call.dt_bias, 0);
  }

  [[nodiscard]] TW_HOST_DEVICE Pending fetch(int token) const {
    return {element(call_.a, token), element(call_.b, token)};
  }

  [[nodiscard]] TW_HOST_DEVICE DeltaGates gates(const Pending& pending) const {
    if (call_.a_log.data == nullptr) return {expf(pending.a.get()), pending.b.get()};
    const float step = pending.a.get() + dt_bias_.get();
    const float softplus = fmaxf(step, 0.0F) + log1pf(expf(-fabsf(step)));
    return {expf(-expf(a_log_.get()) * softplus), Sigmoid{}(pending.b.get())};
  }

 private:
  [[nodiscard]] TW_HOST_DEVICE PendingFloat element(const Matrix& matrix, int row) const {
    return {matrix, row * matrix.row_stride + head_ * matrix.column_stride};
  }

  const DeltaRuleCall& call_;
  int head_;
  PendingFloat a_log_;
  PendingFloat dt_bias_;
};

}  // namespace tw
