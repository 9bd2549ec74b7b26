// One linear problem with random operands on the device, and its FP64 result.
#pragma once

#include <optional>

#include "support/layer.h"

namespace test {

class Linear : public EpilogueCase {
 public:
  Linear(const Layer& layer, const Problem& given);

  // With a new, poisoned workspace at an odd address.
  void make_plan(const char* kernel = nullptr);
  void set_x(const Dense& values);
  void set_ortho_alpha(float alpha);
  void enqueue() const { tilewright::call(tw_linear_run, plan.get(), &tensors, &launch); }
  // Checks the outputs and all guard bands, and returns y.
  Dense check();
  Dense run();
  [[nodiscard]] double tolerance() const;

  Dense x_values;
  Array x;
  tw_linear_tensors tensors;
  tw_launch launch;
  tilewright::Plan plan;

 private:
  void add_scales();
  void update_products();

  const Layer& layer_;
  float ortho_alpha_ = 1;
  Dense x_scale_values_;
  Dense smoothing_values_;
  Dense norm_values_;
  std::optional<Array> x_scales_;
  std::optional<Array> smoothing_;
  std::optional<Array> norm_;
  Dense products_;
  std::optional<Array> workspace_;
};

// Runs every kernel that the plan could pick or, with a `stride`, a random share of them if they are many.
void check_kernels(const Layer& layer, const Problem& problem, int64_t stride = 1);
// For five rows: one of zeros gives zeros, and a NaN or an infinity spoils its own row alone. If x is quantized, that
// row is all NaN.
void check_rows_stay_apart(const Layer& layer, const Problem& problem);

inline void check_linear(const Layer& layer, const Problem& problem) { Linear(layer, problem).run(); }

}  // namespace test
