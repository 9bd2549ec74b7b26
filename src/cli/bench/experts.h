// The experts' ops: the whole layer, from x and given routes to y, with the shapes of real models.
#pragma once

#include <span>

#include "bench/harness.h"

namespace tw::cli {

struct ExpertModel {
  const char* name;
  int64_t experts;
  int64_t top_k;
  int64_t hidden;
  int64_t width;
  int32_t format = 0;  // As an op's.
};

// Those that have the op's mode.
std::span<const ExpertModel> expert_models(const Op& op);

// One stack's copies. The experts are overlapping runs of one random matrix's rows, which takes little time to draw.
class RandomStack {
 public:
  RandomStack(const Station& station, const Op& op, const ExpertModel& model, bool gated);

  [[nodiscard]] const tw_stack* copy(int index) const { return copies_[index % copies_.size()].get(); }
  [[nodiscard]] uint64_t expert_bytes() const { return tilewright::info(copy(0)).memory_size / experts_; }
  // With a row of an expert's gate or down projection or, with `up`, of its up projection.
  [[nodiscard]] double dot(int64_t expert, int64_t row, bool up, std::span<const double> x) const;

 private:
  static constexpr int64_t kShift = 8;  // Rows, from one run to the next.

  int64_t experts_;
  std::vector<float> values_;
  std::vector<tilewright::Stack> copies_;
};

class ExpertWorkload : Harness {
 public:
  ExpertWorkload(const Harness& harness, const ExpertModel& model);

  // As Workload's.
  [[nodiscard]] std::vector<std::string> candidates(int64_t tokens, int64_t count) const;
  Measurement measure(int64_t tokens, const std::string& kernel = "", std::optional<double> enough = std::nullopt);

 private:
  class Case;

  ExpertModel model_;
  RandomStack up_;
  RandomStack down_;
};

}  // namespace tw::cli
