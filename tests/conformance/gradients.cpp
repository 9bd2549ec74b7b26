// The epilogue's backward pass, against finite differences of the FP64 reference.
#include <algorithm>

#include "support/epilogue_case.h"

namespace test {
namespace {

// From below, since a ReLU takes that side's slope at 0.
constexpr double kStep = 0x1p-30;

class Backward : public Alone {
 public:
  Backward(int64_t n, const Problem& given)
      : Alone(n, given),
        outer(random_dense(x_values.rows, tensors.y->shape[tensors.y->ndim - 1], y_type())),
        y_gradient(dtype_of(y_type()), batched(problem.batches, {problem.m, outer.columns}), problem.y_at),
        x_gradient(dtype_of(problem.x_type), batched(problem.batches, {problem.m, n}), problem.x_at),
        bias_gradient(tilewright::kFloat32,
                      batched(problem.bias_per_batch ? problem.batches : std::nullopt, {inputs.bias.columns}),
                      problem.others_at),
        gradients(
            sized<tw_epilogue_backward_tensors>({.y_gradient = y_gradient.tensor(),
                                                 .x = tensors.x,
                                                 .bias = tensors.bias,
                                                 .alpha = tensors.alpha,
                                                 .rng = mask ? nullptr : tensors.rng,
                                                 .mask = tensors.mask,
                                                 .x_gradient = x_gradient.tensor(),
                                                 .bias_gradient = problem.bias ? bias_gradient.tensor() : nullptr})),
        backward_plan_(tilewright::plan(tw_epilogue_backward_plan, context(), inputs.attrs, gradients)),
        workspace_(tilewright::kUint8, {static_cast<int64_t>(tilewright::info(backward_plan_.get()).workspace_size)},
                   {.offset = 1}) {
    y_gradient.write(outer);
    launch.workspace = workspace_.data();
    launch.workspace_size = workspace_.tensor()->shape[0];
    run();
  }

  void differentiate() const { tilewright::call(tw_epilogue_backward_run, backward_plan_.get(), &gradients, &launch); }

  // Each element of y has one gate and one up value, so each half of x can be moved at once.
  [[nodiscard]] Dense expected_of_x() const {
    Dense result(x_values.rows, x_values.columns);
    for (int64_t first = 0; first < result.columns; first += outer.columns) {
      Dense moved = x_values;
      const auto for_each = [&](const auto& visit) {
        for (int64_t i = 0; i < std::ssize(outer.values); ++i) visit(i, i / outer.columns, first + i % outer.columns);
      };
      for_each([&](int64_t /*i*/, int64_t row, int64_t column) { moved(row, column) -= kStep; });
      const std::vector<double> terms = slopes(moved, inputs);
      for_each([&](int64_t i, int64_t row, int64_t column) { result(row, column) = terms[i]; });
    }
    return result;
  }

  // One element at a time, or from x's where that would take too long.
  [[nodiscard]] Dense expected_of_bias() const {
    Dense result(inputs.bias.rows, inputs.bias.columns);
    if (result.values.size() * x_values.values.size() > 200000) return summed(expected_of_x(), std::move(result));
    for (size_t i = 0; i < result.values.size(); ++i) {
      EpilogueInputs moved = inputs;
      moved.bias.values[i] -= kStep;
      for (const double term : slopes(x_values, moved)) result.values[i] += term;
    }
    return result;
  }

  void check_gradients() {
    INFO(problem.batches.value_or(1), " of ", problem.m, "x", x_values.columns, ", ", problem.x_type);
    differentiate();
    if (gradients.x_gradient != nullptr) check_close(x_gradient.read(), expected_of_x(), tolerance_of(problem.x_type));
    workspace_.check_guards();
    CHECK((x.untouched() && y_gradient.untouched()));
    if (gradients.bias_gradient == nullptr) return;
    const Dense first = bias_gradient.read();
    check_close(first, expected_of_bias(), 5e-5);
    bias_gradient.poison();
    differentiate();
    CHECK((bias_gradient.read() == first));
  }

  Dense outer;
  Array y_gradient;
  Array x_gradient;
  Array bias_gradient;
  tw_epilogue_backward_tensors gradients;

 private:
  // Of each term of the loss, which is the sum of `outer` x y.
  [[nodiscard]] std::vector<double> slopes(const Dense& moved_x, const EpilogueInputs& moved) const {
    std::vector<double> terms = apply_epilogue(x_values, inputs).y.values;
    const std::vector<double> lower = apply_epilogue(moved_x, moved).y.values;
    for (size_t i = 0; i < terms.size(); ++i) terms[i] = outer.values[i] * (terms[i] - lower[i]) / kStep;
    return terms;
  }

  [[nodiscard]] Dense summed(const Dense& of_x, Dense sums) const {
    const bool by_row = problem.epilogue.bias_kind == TW_BIAS_PER_ROW;
    for (int64_t row = 0; row < of_x.rows; ++row) {
      for (int64_t column = 0; column < of_x.columns; ++column) {
        sums(sums.rows > 1 ? row / problem.m : 0, by_row ? row % problem.m : column / (of_x.columns / sums.columns)) +=
            of_x(row, column);
      }
    }
    return sums;
  }

  tilewright::Plan backward_plan_;
  Array workspace_;
};

void check_backward(int64_t n, const Problem& problem) { Backward(n, problem).check_gradients(); }

TEST_SUITE("gradients") {
  TEST_CASE("every activation and type, plain and gated") {
    for (int32_t activation = TW_ACTIVATION_NONE; activation <= TW_ACTIVATION_SILU; ++activation) {
      CAPTURE(activation);
      for (const uint32_t flags : {0U, uint32_t{TW_EPILOGUE_GATED}}) {
        for (const Type type : kTypes)
          check_backward(48, {.m = 21,
                              .x_type = type,
                              .epilogue = {.flags = flags, .activation = activation},
                              .bias = type,
                              .alpha = -1.5F});
      }
      check_backward(64, {.m = 9, .epilogue = {.activation = activation}, .x_deviation = 100});
    }
  }

  TEST_CASE("the rare activations") {
    for (tw_epilogue_attrs attrs : kRareActivations) {
      CAPTURE(attrs.activation);
      check_backward(48, {.m = 9, .x_type = Type::kF32, .epilogue = attrs, .x_deviation = 3});
      attrs.flags = TW_EPILOGUE_GATED;
      check_backward(46, {.m = 9, .epilogue = attrs, .bias = Type::kF16});
    }
  }

  TEST_CASE("the slopes stay finite for huge inputs") {
    for (const int32_t activation : {TW_ACTIVATION_GELU, TW_ACTIVATION_GELU_TANH, TW_ACTIVATION_SILU}) {
      Backward backward(16,
                        {.m = 4, .x_type = Type::kF32, .epilogue = {.activation = activation}, .x_deviation = 1e30});
      backward.differentiate();
      for (size_t i = 0; i < backward.outer.values.size(); ++i)
        backward.outer.values[i] *= backward.x_values.values[i] > 0 ? 1 : 0;
      CHECK((backward.x_gradient.read() == backward.outer));
    }
  }

  TEST_CASE("dropout, from the seed and from either mask") {
    for (const int64_t n : {200, 203}) {
      for (const float dropout : {0.3F, 1.0F}) {
        Problem problem{
            .m = 30, .epilogue = {.activation = TW_ACTIVATION_GELU, .dropout = dropout}, .bias = Type::kF16};
        check_backward(n, problem);
        problem.mask = true;
        check_backward(n, problem);
        problem.epilogue.flags = TW_EPILOGUE_BIT_MASK;
        check_backward(n, problem);
      }
    }
  }

  TEST_CASE("bias by column, row and head, shared by the batches or their own") {
    for (const tw_epilogue_attrs& attrs :
         {tw_epilogue_attrs{.activation = TW_ACTIVATION_SILU, .dropout = 0.2F},
          {.flags = TW_EPILOGUE_GATED, .bias_kind = TW_BIAS_PER_ROW},
          {.flags = TW_EPILOGUE_GATED, .bias_kind = TW_BIAS_PER_HEAD, .head_size = 6}}) {
      for (const bool per_batch : {false, true}) {
        for (const auto& [m, n] : {std::pair<int64_t, int64_t>{7, 42}, {150, 606}, {5, 4800}, {0, 42}})
          check_backward(n, {.batches = 3,
                             .m = m,
                             .x_type = Type::kF32,
                             .epilogue = attrs,
                             .bias = Type::kF32,
                             .bias_per_batch = per_batch});
        check_backward(42, {.batches = 0, .m = 5, .epilogue = attrs, .bias = Type::kF16, .bias_per_batch = per_batch});
      }
    }
  }

  TEST_CASE("many rows, many columns and many batches") {
    check_backward(12, {.m = 40000, .bias = Type::kF16});
    check_backward(600000, {.m = 1, .bias = Type::kF16});
    check_backward(9, {.batches = 66000, .m = 1, .bias = Type::kF16, .bias_per_batch = true});
  }

  TEST_CASE("any strides and alignment") {
    for (const Placement& at : kOddPlacements) {
      check_backward(136, {.m = 19,
                           .epilogue = {.flags = TW_EPILOGUE_GATED, .activation = TW_ACTIVATION_SILU, .dropout = 0.5F},
                           .bias = Type::kBf16,
                           .mask = true,
                           .x_at = at,
                           .y_at = at,
                           .others_at = at});
    }
  }

  TEST_CASE("either gradient alone, without x where none is needed, and in place") {
    Backward linear(100, {.m = 50, .epilogue = {.dropout = 0.25F}, .bias = Type::kF16});
    linear.gradients.x = linear.gradients.bias = linear.gradients.x_gradient = nullptr;
    linear.check_gradients();
    CHECK(linear.x_gradient.untouched());

    for (const bool over_x : {false, true}) {
      Backward backward(100, {.m = 50, .epilogue = {.activation = TW_ACTIVATION_GELU}, .bias = Type::kF16});
      backward.gradients.bias_gradient = nullptr;
      backward.check_gradients();
      const Array& shared = over_x ? backward.x : backward.y_gradient;
      backward.gradients.x_gradient = shared.tensor();
      backward.differentiate();
      CHECK((shared.read() == backward.x_gradient.read()));
    }
  }

  TEST_CASE("y's gradient may be one repeated element") {
    Backward backward(40, {.m = 6, .epilogue = {.activation = TW_ACTIVATION_SILU}, .bias = Type::kF16});
    const tilewright::Tensor repeated(backward.y_gradient.data(), backend().device, tilewright::kFloat16, {6, 40},
                                      {0, 0});
    backward.gradients.y_gradient = repeated.get();
    std::ranges::fill(backward.outer.values, double{backward.outer.values.front()});
    backward.check_gradients();
  }

  TEST_CASE("bad input is refused, and nothing is written") {
    const auto refused = [](const char* words, const auto& spoil) {
      Backward backward(
          32,
          {.m = 4, .epilogue = {.activation = TW_ACTIVATION_RELU, .dropout = 0.5F}, .bias = Type::kF16, .mask = true});
      spoil(backward.gradients, backward);
      check_refused(TW_ERROR_INVALID, words, [&] { backward.differentiate(); });
      CHECK((backward.x_gradient.untouched() && backward.bias_gradient.untouched()));
    };
    refused("x is NULL", [](auto& t, auto& /*all*/) { t.x = nullptr; });
    refused("both NULL", [](auto& t, auto& /*all*/) { t.x_gradient = t.bias_gradient = nullptr; });
    refused("or the mask", [](auto& t, auto& /*all*/) { t.mask = nullptr; });
    refused("rng and mask are both set", [](auto& t, auto& all) { t.rng = all.tensors.rng; });
    refused("x_gradient has shape [32]", [](auto& t, auto& /*all*/) { t.x_gradient = t.bias_gradient; });
    refused("bias_gradient has shape [4, 32]", [](auto& t, auto& /*all*/) { t.bias_gradient = t.x_gradient; });
    refused("bias_gradient overlaps bias", [](auto& t, auto& /*all*/) { t.bias_gradient = t.bias; });
    refused("launch.workspace_size", [](auto& /*t*/, auto& all) { --all.launch.workspace_size; });
  }
}

}  // namespace
}  // namespace test
