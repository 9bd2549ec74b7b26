// One op on one layer: its weights' copies, its operands, and the check of each case that it times.
#pragma once

#include "bench/blocks.h"

namespace tw::cli {

struct Measurement {
  double microseconds = 0;
  std::optional<double> floor;
  std::string kernel;
  double bytes = 0;  // Read and written, by an op with cases of its own.
};

// Heavy work makes a GPU lower its clock, which would carry into the next case.
double idle_seconds(int64_t m);
// Of the plan's best `count` kernels.
std::vector<std::string> kernel_names(const tw_plan* plan, int64_t m, int64_t count);

class Workload {
 public:
  Workload(Station& station, const Op& op, const LayerShape& layer, double idle);

  // The names of the best `count` kernels.
  [[nodiscard]] std::vector<std::string> candidates(int64_t m, int64_t count) const;
  // With the named kernel, or the default if that is empty. Throws if the output is wrong. `enough` is Station's.
  Measurement measure(int64_t m, const std::string& kernel = "", std::optional<double> enough = std::nullopt);

 private:
  class LinearCase;
  using Samples = std::map<int64_t, std::map<int64_t, double>>;  // Expected outputs, by row and column.

  [[nodiscard]] double expected(int64_t row, int64_t column) const;
  const Samples& samples(int64_t m);
  [[nodiscard]] int64_t scales_each() const;  // Of a row of x.
  [[nodiscard]] const void* dense_copy(int copy) const;
  [[nodiscard]] double tolerance() const;
  [[nodiscard]] uint64_t weight_bytes() const;
  double time_and_check(int64_t m, const Call& call, std::optional<double> enough);

  Station& station_;
  Op op_;
  int64_t n_;
  int64_t k_;
  double idle_;
  RandomArray x_;
  tilewright::Memory y_;
  std::optional<RandomArray> addends_;  // The residual, whose first row is the bias too.
  std::optional<RandomCheckpoint> checkpoint_;
  std::optional<RandomBlocks> blocks_;
  std::vector<tilewright::Weight> weights_;
  std::optional<RandomOrtho> correction_;
  std::vector<tilewright::Ortho> streams_;
  std::vector<float> x_scales_;  // Of an INT8 x, with a copy on the device.
  tilewright::Memory device_scales_;
  std::optional<RandomArray> dense_;  // A dense weight's copies, one after another.
  int64_t dense_pitch_ = 0;
  int copies_ = 0;
  std::map<int64_t, Samples> samples_;  // By M. They take longer to compute than most kernels take to time.
};

}  // namespace tw::cli
