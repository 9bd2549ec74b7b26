// The layer of experts and the grouped product, with random operands on the device, and their FP64 results.
#pragma once

#include "support/array.h"
#include "support/experts.h"

namespace test {

struct ExpertProblem {
  int64_t m = 9;
  int64_t top_k = 2;
  tw_expert_attrs attrs{.activation = TW_ACTIVATION_SILU};
  Type x_type = Type::kF16;
  std::optional<Type> y_type;  // Default: that of x.
  std::optional<Type> bias;
  std::optional<Type> residual;
  tw_dtype index_type = tilewright::kInt32;
  Placement at;  // Of every tensor.
};

class ExpertCase {
 public:
  ExpertCase(const ExpertCase&) = delete;
  ExpertCase& operator=(const ExpertCase&) = delete;
  virtual ~ExpertCase() = default;

  void set_x(const Dense& values);
  // Plans with each kernel that the plan lists, by its name, and calls `action`.
  void for_each_kernel(const std::function<void()>& action);

  const ExpertProblem problem;
  Dense x_values;
  Array x;
  Array y;
  tw_launch launch = sized<tw_launch>({.stream = stream()});
  tilewright::Plan plan;
  bool rounds_inputs = true;  // Whether the reference rounds what a product multiplies, as the header says.

 protected:
  struct Bias {
    Bias(const Experts& experts, const ExpertProblem& problem);
    [[nodiscard]] const tw_tensor* tensor() const { return array ? array->tensor() : nullptr; }

    Dense values;  // Zeros, if there is none.
    std::optional<Array> array;
  };

  ExpertCase(const ExpertProblem& given, int64_t x_columns, int64_t y_columns);

  [[nodiscard]] tw_expert_attrs attrs() const;
  [[nodiscard]] virtual tilewright::Plan make_plan(const tw_expert_attrs& with) const = 0;
  // With a new, poisoned workspace at an odd address.
  void adopt(tilewright::Plan made);
  // The header's product, for one row.
  [[nodiscard]] Dense product(const Dense& row, const Experts& experts, const Bias& bias, int64_t expert,
                              const tw_expert_attrs& activation) const;
  // Of one product.
  [[nodiscard]] double tolerance() const;
  // Checks the guard bands, and poisons y again.
  Dense take_y();

 private:
  [[nodiscard]] Type compute_type() const;

  std::optional<Array> workspace_;
};

// Its routes start as random ones, which may repeat an expert.
class Moe : public ExpertCase {
 public:
  Moe(const Experts& up, const Experts& down, const ExpertProblem& given);

  void set_ids(const std::function<int64_t(int64_t token, int64_t choice)>& draw);
  void set_weights(const Dense& values);
  void enqueue() const { tilewright::call(tw_moe_run, plan.get(), &tensors, &launch); }
  [[nodiscard]] Dense expected() const;
  // Checks y and `skipped`, and returns y.
  Dense check();
  Dense run() { return enqueue(), check(); }

  Dense id_values;
  Dense weight_values;
  Dense residual_values;
  Array ids;
  Array weights;
  Array skipped;
  tw_moe_tensors tensors{};

 protected:
  [[nodiscard]] tilewright::Plan make_plan(const tw_expert_attrs& with) const override;

 private:
  const Experts& up_;
  const Experts& down_;
  Bias up_bias_;
  Bias down_bias_;
  std::optional<Array> residual_;
};

// Its offsets start as random ones from 0 to R.
class Grouped : public ExpertCase {
 public:
  Grouped(const Experts& experts, const ExpertProblem& given);

  void set_offsets(const std::vector<int64_t>& values);
  void shuffle_offsets();
  void enqueue() const { tilewright::call(tw_grouped_linear_run, plan.get(), &tensors, &launch); }
  // Returns y, with zeros in the rows that no expert has.
  Dense check();
  Dense run() { return enqueue(), check(); }

  Array offsets;
  tw_grouped_linear_tensors tensors{};

 protected:
  [[nodiscard]] tilewright::Plan make_plan(const tw_expert_attrs& with) const override;

 private:
  const Experts& experts_;
  Bias bias_;
  std::vector<int64_t> offset_values_;
};

}  // namespace test
