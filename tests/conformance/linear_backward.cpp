// The gradient of x through a packed weight, against FP64.
#include <algorithm>

#include "support/encoded.h"
#include "support/guarded_plan.h"
#include "support/operand.h"
#include "support/random_cases.h"

namespace test {
namespace {

struct Backward {
  Backward(const Layer& through, int64_t m, Type type, Type result_type, bool odd = false)
      : layer(through),
        y_gradient(type, {m, layer.n}, any_placement(odd)),
        x_gradient(dtype_of(result_type), {m, layer.values.columns}, any_placement(odd)),
        tolerance(std::max(tolerance_of(type), tolerance_of(result_type))) {}

  void check(double alpha = 1) {
    Dense weights = layer.values;
    for (size_t i = 0; i < layer.correction.values.size(); ++i) weights.values[i] += alpha * layer.correction.values[i];
    check_close(x_gradient.read(), multiply(y_gradient.values, transposed(weights)), tolerance);
    CHECK(y_gradient.untouched());
    x_gradient.poison();
  }
  void run() { plan.run(tensors), check(); }

  const Layer& layer;
  Operand y_gradient;
  Array x_gradient;
  double tolerance;
  tw_linear_backward_tensors tensors{.y_gradient = y_gradient.tensor(),
                                     .weight = layer.weight.get(),
                                     .x_gradient = x_gradient.tensor(),
                                     .ortho = layer.ortho.get()};
  GuardedPlan<tw_linear_backward_tensors> plan{tw_linear_backward_plan, tw_linear_backward_run,
                                               tw_linear_backward_attrs{}, tensors};
};

Layer any_corrected_layer(int64_t n, int64_t k, bool gated) {
  Layer layer(Quantized(any_int4_spec(gated ? 2 * n : n, k)), gated ? TW_WEIGHT_GATED : 0);
  layer.correct(Sparse(layer.n, k, random_real(0, 0.05), 0.2 / std::sqrt(k), any_type()));
  return layer;
}

void check_any_gradient() {
  const int64_t m = any_extent(8);
  // In a sum of few terms, one large weight's rounding may pass an element's bound.
  const int64_t n = std::max<int64_t>(any_extent(8), 32);
  const Layer layer = (one_in(4) ? any_corrected_layer : any_encoded_layer)(n, any_width(10, m), one_in(4));
  Backward backward(layer, m, any_type(), any_type(), coin());
  const Operand alpha(Type::kF32, {1});
  const bool has_alpha = layer.ortho && coin();
  if (has_alpha) backward.tensors.ortho_alpha = alpha.tensor();
  const tw_linear_backward_attrs attrs{.max_m = one_in(4) ? m + any_extent(9) : 0};
  GuardedPlan(tw_linear_backward_plan, tw_linear_backward_run, attrs, backward.tensors).run(backward.tensors);
  backward.check(has_alpha ? alpha.values(0, 0) : 1);
}

TEST_SUITE("linear_backward") {
  TEST_CASE("a random gradient matches FP64") { for_random_cases(check_any_gradient, 2); }

  TEST_CASE("the gradient through every weight type, in every float type") {
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      const Layer layer = Encoded(kind, random_between(65, 200), 512).layer();
      for (const Type type : kTypes) Backward(layer, random_between(1, 20), type, type).run();
    }
  }

  TEST_CASE("shards, gated weights, parts and any strides") {
    std::deque<Encoded> sources;
    std::vector<const Encoded*> parts;
    for (const std::string kind : kAllKinds) {
      INFO(kind);
      Encoded encoded(kind, 150, 512);
      encoded.source.n_begin = random_between(0, 10);
      encoded.source.n_count = 2 * random_between(30, 70);
      encoded.source.k_begin = random_between(0, 300);
      encoded.source.k_count = random_between(40, 212);
      Backward(encoded.layer(random_between(0, 1) == 0 ? TW_WEIGHT_GATED : 0), 5, any_type(), any_type(), true).run();
      parts.push_back(&sources.emplace_back(kind, 2 * random_between(1, 20), 256));
    }
    for (const Type type : kTypes) {
      std::ranges::shuffle(parts, random());
      Backward(concatenated(parts, type == Type::kBf16 ? TW_WEIGHT_GATED : 0), 9, type, Type::kF32).run();
    }
    const Layer layer({.n = 264, .k = 200});
    for (const int64_t m : {0, 1, 129, 600}) Backward(layer, m, Type::kF16, Type::kF16).run();
  }

  TEST_CASE("act-order and an Ortho stream, in a graph whose alpha changes") {
    for (const Type type : kTypes) {
      const uint32_t flags = random_between(0, 1) == 0 ? TW_WEIGHT_GATED : 0;
      Layer layer(Quantized({.n = 150, .k = 300, .group_size = 32, .zeros = Zeros::kInteger, .act_order = true}),
                  flags);
      // Some rows are so dense that their entries overflow their cells.
      layer.correct(Sparse(150, 300, [](int64_t row, int64_t) { return row < 9 ? 0.9 : 0.01; }, 0.3, any_type()));
      Backward backward(layer, 7, type, Type::kF32);
      backward.run();
      Array alpha(tilewright::kFloat32, {1});
      backward.tensors.ortho_alpha = alpha.tensor();
      const auto replay = recorded([&] { backward.plan.enqueue(backward.tensors, TW_LAUNCH_OVERLAP); });
      for (const double value : {0.0, -0.5, 1e6}) {
        Dense one(1, 1);
        one(0, 0) = value;
        alpha.write(one);
        replay();
        backward.check(value);
      }
    }
  }

  TEST_CASE("weights outside FP16's range keep their precision") {
    for (const std::string kind : {"fp8_blocks", "fp8_wide_rows", "mxfp4", "bf16", "f32"}) {
      for (const double gain : {1e-12, 1e12}) {
        INFO(kind, " times ", gain);
        Backward(Encoded(kind, 72, 256, [&](int64_t) { return gain; }).layer(), 4, Type::kF16, Type::kF32).run();
      }
    }
  }

  TEST_CASE("a plan serves any weight of its shape, and bad input writes nothing") {
    const Layer first = Encoded("q4_k", 16, 256).layer();
    const Layer second = Encoded("nvfp4", 16, 256).layer();
    const Backward planned(first, 8, Type::kF16, Type::kF16);
    Backward own(second, 3, Type::kF16, Type::kF32);
    planned.plan.run(own.tensors);
    own.check();

    const auto refused = [&](const char* words, const auto& spoil) {
      tw_linear_backward_tensors tensors = own.tensors;
      spoil(tensors);
      check_refused(TW_ERROR_INVALID, words, [&] { own.plan.run(tensors); });
      CHECK(own.x_gradient.untouched());
    };
    const Layer dense = Encoded("f32", 16, 256).layer();
    const Layer taller = Encoded("q4_k", 17, 256).layer();
    const Backward other(taller, 3, Type::kF16, Type::kF32);
    const Operand wide(Type::kF32, {3, 16});
    const tilewright::Tensor inside(own.x_gradient.data(), backend().device, tilewright::kFloat16, {3, 16});
    refused("weight is NULL", [](auto& t) { t.weight = nullptr; });
    refused("has a dense part", [&](auto& t) { t.weight = dense.weight.get(); });
    refused("the plan is for [16, 256]", [&](auto& t) { t = other.tensors; });
    refused("max_m is 3", [&](auto& t) { t = planned.tensors; });
    refused("y_gradient has type float32", [&](auto& t) { t.y_gradient = wide.tensor(); });
    refused("x_gradient has shape [3, 16]", [&](auto& t) { t.x_gradient = wide.tensor(); });
    refused("x_gradient overlaps y_gradient", [&](auto& t) { t.y_gradient = inside.get(); });
    refused("ortho is NULL", [&](auto& t) { t.ortho_alpha = wide.tensor(); });
  }
}

}  // namespace
}  // namespace test
