// Rows of logits with their settings, and sampling's FP64 reference, which sorts.
#pragma once

#include <deque>

#include "support/guarded_plan.h"
#include "support/operand.h"

namespace test {

struct Settings {
  float temperature = 1;
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float penalty = 1;
};

struct SampleRow {
  std::vector<double> logits;
  Settings settings;
  Extents history;    // At most kHistory.
  Extents forbidden;  // Tokens.
  uint32_t seed = static_cast<uint32_t>(random()());
  int64_t offset = random_between(0, int64_t{1} << 40);

  // Each token's probability. `slack` moves top-p and min-p by that share, to keep more.
  [[nodiscard]] std::vector<double> distribution(double slack = 0) const;
  // The header's draw, with `stream` as the counter's second word.
  [[nodiscard]] int64_t token(uint32_t stream, double slack = 0) const;
  [[nodiscard]] double log_probability(int64_t chosen) const;
};

// Every setting is a tensor [M] on the device.
struct Sampler {
  static constexpr int64_t kHistory = 600;

  Sampler(const std::vector<SampleRow>& given, Type logit_type, bool odd = false);

  // Of the same sizes. It poisons the outputs.
  void upload(const std::vector<SampleRow>& given);
  // After a run. Where a filter's border is closer than FP32 can tell, either side will do.
  void check() const;
  [[nodiscard]] Extents drawn() const;
  [[nodiscard]] Dense log_probabilities() const { return arrays[index_of(tensors.log_probabilities)].read(); }

  std::vector<SampleRow> rows;
  Type type;
  std::deque<Array> arrays;
  tw_sample_tensors tensors;
  GuardedPlan<tw_sample_tensors> plan;

 private:
  tw_sample_tensors make_tensors(bool odd);
  [[nodiscard]] size_t index_of(const tw_tensor* tensor) const;
};

}  // namespace test
