// Validates what the layer and the grouped product share: a stack with its bias, and tw_expert_attrs.
#pragma once

#include "core/plan.h"
#include "ops/moe/operands.h"
#include "weight/stack.h"

namespace tw {

struct StackOperand {
  StackOperand(const tw_stack* given, const char* name, const tw_tensor* given_bias, const char* bias_name,
               tw_device device);

  // Such as "8 x [128, 64]".
  [[nodiscard]] std::string shape_text() const;
  void expect_mode(ComputeType compute) const;
  // That a plan for the other serves it.
  void expect_fit(const Stack& planned) const;
  [[nodiscard]] ExpertProduct product(const ExpertActivation& activation = {}) const {
    return {stack, bias ? bias->matrix() : Matrix{}, activation};
  }

  Stack stack;
  Tensor bytes;  // Its memory, under its name.
  std::optional<Tensor> bias;
};

// What both operations hold their runs to.
class PlannedExperts {
 public:
  // `first` is the stack that x meets. It sets the plan's bounds too, with `most_rows` as their limit.
  PlannedExperts(tw_plan& plan, const tw_expert_attrs* given, const StackOperand& first, const Tensor& x,
                 const Tensor& y, int64_t most_rows);

  void expect_fit(const tw_plan& plan, const StackOperand& first, const Tensor& x, const Tensor& y) const;

  ExpertOptions options;
  ExpertActivation activation;

 private:
  Stack first_;  // Its memory may be gone.
  tw_dtype x_type_;
  tw_dtype y_type_;
};

}  // namespace tw
