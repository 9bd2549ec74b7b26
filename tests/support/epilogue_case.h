// A problem's epilogue, fused or alone: its random operands on the device, and the check of its outputs.
#pragma once

#include <cstring>
#include <memory>
#include <optional>

#include "support/array.h"
#include "support/reference.h"

namespace test {

inline std::vector<int64_t> batched(std::optional<int64_t> batches, std::vector<int64_t> shape) {
  if (batches) shape.insert(shape.begin(), *batches);
  return shape;
}

// Which rows of x have an `x_scales` of their own. The last has a column for each block, or else one.
enum class Scales : uint8_t { kAbsent, kOne, kByRow, kByBatchAndRow, kMatrix };

inline Scales usual_scales(int32_t quantized_x) {
  if (quantized_x == 0) return Scales::kAbsent;
  return quantized_x == TW_COMPUTE_FP8_BLOCKS ? Scales::kMatrix : Scales::kByRow;
}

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
  // The TW_COMPUTE_* for which x comes quantized. `x_type` then only sets the default of y.
  int32_t quantized_x = 0;
  Scales x_scales = usual_scales(quantized_x);
  std::optional<Type> smoothing;
  std::optional<float> ortho_alpha;
  std::optional<Type> norm;  // Of its weight.
};

double tolerance_of(Type type);

class EpilogueCase {
 public:
  // `n` counts the columns before gating.
  EpilogueCase(int64_t n, const Problem& given);
  EpilogueCase(const EpilogueCase&) = delete;
  EpilogueCase& operator=(const EpilogueCase&) = delete;

  void set_scalars(float alpha, uint64_t offset);
  // Poisons the outputs, or restores y if beta reads it.
  void reset_outputs();
  [[nodiscard]] Type y_type() const { return problem.y_type.value_or(problem.x_type); }

  const Problem problem;
  EpilogueInputs inputs;
  Array y;
  std::unique_ptr<Array> mask;

 protected:
  // An operation's struct, with the epilogue's tensors added.
  template <typename Tensors>
  [[nodiscard]] Tensors with_operands(Tensors tensors) const {
    tensors.y = y.tensor();
    tensors.bias = bias_ ? bias_->tensor() : nullptr;
    tensors.residual = residual_ ? residual_->tensor() : nullptr;
    tensors.mask = mask ? mask->tensor() : nullptr;
    tensors.alpha = scalar(0);
    tensors.beta = scalar(1);
    tensors.rng = scalar(2);
    return sized(tensors);
  }

  // Where the problem wants its scalars. Slots 0 to 3 are the epilogue's.
  template <typename T, size_t kCount>
  const tw_tensor* place(const T (&values)[kCount], tw_dtype dtype, size_t slot) {
    void* on_host = std::memcpy(&host_scalars_[slot], values, sizeof values);
    void* on_device = static_cast<uint64_t*>(device_scalars_.data()) + slot;
    copy(on_device, on_host, sizeof values);
    return scalars_[slot]
        .emplace(problem.scalars_on_host ? on_host : on_device,
                 problem.scalars_on_host ? tilewright::kCpu : backend().device, dtype, std::vector<int64_t>{kCount})
        .get();
  }

  // Returns y.
  [[nodiscard]] Dense check_outputs(const Dense& products, double tolerance) const;

 private:
  [[nodiscard]] const tw_tensor* scalar(size_t slot) const {
    const std::optional<tilewright::Tensor>& tensor = scalars_[slot];
    return tensor ? tensor->get() : nullptr;
  }

  std::optional<Array> bias_;
  std::optional<Array> residual_;
  uint64_t host_scalars_[6] = {};
  Array device_scalars_{tilewright::kInt64, {std::ssize(host_scalars_)}};
  std::optional<tilewright::Tensor> scalars_[6];
};

// The epilogue as an operation of its own.
class Alone : public EpilogueCase {
 public:
  Alone(int64_t n, const Problem& given);

  void enqueue() const { tilewright::call(tw_epilogue_run, plan.get(), &tensors, &launch); }
  void check() const { static_cast<void>(check_outputs(x_values, tolerance_of(y_type()))); }
  void run();

  Dense x_values;
  Array x;
  tw_epilogue_tensors tensors = with_operands<tw_epilogue_tensors>({.x = x.tensor()});
  tw_launch launch = sized<tw_launch>({.stream = stream()});
  tilewright::Plan plan = tilewright::plan(tw_epilogue_plan, context(), inputs.attrs, tensors);
};

}  // namespace test
