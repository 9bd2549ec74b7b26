// One linear problem with random operands on the device, and its FP64 result.
#pragma once

#include <optional>

#include "support/layer.h"
#include "support/reference.h"

namespace test {

// Which rows of x have an `x_scales` of their own.
enum class Scales : uint8_t { kAbsent, kOne, kByRow, kByBatchAndRow };

struct Problem {
  std::optional<int64_t> batches;
  int64_t m = 1;
  Type x_type = Type::kF16;
  std::optional<Type> y_type;  // Default: that of x.
  tw_linear_attrs attrs{};
  tw_epilogue_attrs epilogue{};
  std::optional<Type> bias;
  bool bias_per_batch = false;
  std::optional<Type> residual;
  std::optional<float> alpha;
  std::optional<float> beta;
  bool mask = false;
  bool scalars_on_host = false;
  Placement x_at;
  Placement y_at;
  Placement others_at;
  double x_deviation = 1;
  bool int8_x = false;  // Then `x_type` only sets the default of y.
  Scales x_scales = int8_x ? Scales::kByRow : Scales::kAbsent;
  std::optional<Type> smoothing;
  std::optional<float> ortho_alpha;
};

class Linear {
 public:
  Linear(const Layer& layer, const Problem& given);
  Linear(const Linear&) = delete;
  Linear& operator=(const Linear&) = delete;

  // With a new, poisoned workspace at an odd address.
  void make_plan(const char* kernel = nullptr);
  void set_x(const Dense& values);
  void set_scalars(float alpha, uint64_t offset);
  void set_ortho_alpha(float alpha);
  // Poisons the outputs, or restores y if beta reads it.
  void reset_outputs();
  void enqueue() const { tilewright::call(tw_linear_run, plan.get(), &tensors, &launch); }
  // Checks the outputs and all guard bands, and returns y.
  Dense check();
  Dense run();
  [[nodiscard]] double tolerance() const;

  const Problem problem;
  Dense x_values;
  EpilogueInputs inputs;
  Array x;
  Array y;
  std::unique_ptr<Array> mask;
  tw_linear_tensors tensors;
  tw_launch launch;
  tilewright::Plan plan;

 private:
  template <typename T, size_t kCount>
  const tw_tensor* place(const T (&values)[kCount], tw_dtype dtype, size_t slot);

  void add_scales();
  void update_products();

  const Layer& layer_;
  float ortho_alpha_ = 1;
  Dense x_scale_values_;
  Dense smoothing_values_;
  std::optional<Array> x_scales_;
  std::optional<Array> smoothing_;
  Dense products_;
  std::optional<Array> bias_;
  std::optional<Array> residual_;
  std::optional<Array> workspace_;
  Array device_scalars_;
  uint64_t host_scalars_[6] = {};
  std::optional<tilewright::Tensor> scalars_[6];
};

// Runs every kernel that the plan could pick or, with a `stride`, a random share of them if they are many.
void check_kernels(const Layer& layer, const Problem& problem, int64_t stride = 1);

inline void check_linear(const Layer& layer, const Problem& problem) { Linear(layer, problem).run(); }

}  // namespace test
